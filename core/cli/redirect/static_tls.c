#include "bare.h"
#include "static_tls.h"

#include <fcntl.h>
#include <link.h>

/* The part of glibc's reserve that is used without asking for more. The rest is left for `dlopen`. */
enum { SPARE = 1024, DEFAULT_RESERVE = 512 };

/* A restart adds a last entry to the environment: MARK<bytes granted>:RESERVE<bytes>. glibc passes over the mark. */
#define MARK "GLIBC_TUNABLES=nemra.granted="
#define RESERVE "glibc.rtld.optional_static_tls="

static char **arguments, **environment;
static size_t variables, needed, granted;

static size_t parse_number(const char *text) {
    size_t number = 0, base = after(text, "0x") ? 16 : 10;
    for (text += base == 16 ? 2 : 0; *text && *text != ':'; text++)
        number = number * base + (*text <= '9' ? *text - '0' : (*text | ' ') - 'a' + 10);
    return number;
}

static char *append_number(char *end, size_t number) {
    if (number >= 10) end = append_number(end, number / 10);
    return append(end, (char[]){'0' + number % 10, 0});
}

void static_tls_start(char **given_arguments, char **given_environment) {
    arguments = given_arguments, environment = given_environment;
    while (environment[variables]) variables++;
    const char *mark = variables ? after(environment[variables - 1], MARK) : NULL;
    if (!mark) return;
    granted = parse_number(mark);
    /* Children must not inherit the reserve. The entry keeps its place, since the auxiliary vector follows it. */
    environment[variables - 1] = "_NEMRA_RESTARTED=1";
}

static unsigned long auxiliary_value(unsigned long type) {
    for (const ElfW(auxv_t) *entry = (void *)(environment + variables + 1); entry->a_type != AT_NULL; entry++)
        if (entry->a_type == type) return entry->a_un.a_val;
    return 0;
}

static bool read_file(const char *path, void *into, long bytes, long offset) {
    long file = system_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0) return false;
    long got = system_call(SYS_pread64, file, (long)into, bytes, offset);
    system_call(SYS_close, file, 0, 0, 0);
    return got == bytes;
}

static size_t thread_local_bytes(const char *library) {
    ElfW(Ehdr) header;
    if (!read_file(library, &header, sizeof header, 0) || header.e_phnum == 0) return 0;
    ElfW(Phdr) segments[header.e_phnum];
    if (!read_file(library, segments, sizeof segments, header.e_phoff)) return 0;
    for (int i = 0; i < header.e_phnum; i++)
        if (segments[i].p_type == PT_TLS) return segments[i].p_memsz + segments[i].p_align;
    return 0;
}

/* The file to execute again, or NULL if that would not give the same process. */
static const char *own_program(void) {
    const char *preloads = variable(environment, "LD_PRELOAD="), *program = (const char *)auxiliary_value(AT_EXECFN);
    /* The program would escape Valgrind. And a loader that was run as a command has consumed its own arguments. */
    if ((preloads && after_first(preloads, "vgpreload")) || !auxiliary_value(AT_BASE) || !program) return NULL;
    /* For a script, the kernel has already put the interpreter before the arguments. */
    char magic[2];
    return read_file(program, magic, sizeof magic, 0) && after(magic, "#!") ? arguments[0] : program;
}

void static_tls_make_room(const char *library) {
    needed += thread_local_bytes(library);
    const char *program = needed > granted + SPARE ? own_program() : NULL;
    if (!program) return;

    const char *tunables = variable(environment, "GLIBC_TUNABLES=");
    const char *asked = tunables ? after_first(tunables, RESERVE) : NULL;
    char entry[128], *end = append_number(append(entry, MARK), needed);
    append_number(append(end, ":" RESERVE), needed + (asked ? parse_number(asked) : DEFAULT_RESERVE));

    /* A second restart replaces the entry of the first. */
    size_t kept = variables - (granted > 0);
    char *extended[kept + 2];
    for (size_t i = 0; i < kept; i++) extended[i] = environment[i];
    extended[kept] = entry, extended[kept + 1] = NULL;
    /* If this fails, the libraries may still fit, and else the loader says that they do not. */
    system_call(SYS_execve, (long)program, (long)arguments, (long)extended, 0);
}
