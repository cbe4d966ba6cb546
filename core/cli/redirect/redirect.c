/* Makes the dynamic loader take nemra's library whenever a process asks for MPICH's. See rtld-audit(7).
 *
 * The launcher names this library in LD_AUDIT. The loader consults it before any RPATH, even for an absolute path, and
 * keeps its symbols from the program. It watches no symbol bindings, so that calls are bound as they are without it. */
#include "bare.h"
#include "static_tls.h"

#include <fcntl.h>
#include <link.h>

#define EXPORT __attribute__((visibility("default")))

/* The loader ignores an entry of LD_AUDIT that is longer. */
enum { LONGEST_ENTRY = 255, LONGEST_NAME = 32 };

static const struct library {
    const char *stem, *version;
    /* The file in PREFIX/lib that replaces it, if that is installed. */
    const char *ours;
    /* It implements MPI itself. The others are language bindings, which call libmpi. */
    bool is_implementation;
} libraries[] = {
    {"libmpi", ".12", "libmpi.so.12", true},
    {"libmpich", ".12", "libmpi.so.12", true},
    {"libmpi_abi", "", "libmpi_abi.so.1", true},
    {"libmpifort", ".12", "libmpifort.so.12", false},
    {"libmpichfort", ".12", "libmpifort.so.12", false},
    {"libmpicxx", ".12", "libmpicxx.so.12", false},
    {"libmpichcxx", ".12", "libmpicxx.so.12", false},
};

/* PREFIX/lib/, and a file's name from `name_in_path` on. The loader makes one call at a time, and copies the result. */
static char path[LONGEST_ENTRY + LONGEST_NAME], *name_in_path;
static bool is_starting = true;

static const char *file_name(const char *text) {
    const char *name = text;
    for (; *text; text++)
        if (*text == '/') name = text + 1;
    return name;
}

/* Takes PREFIX/lib from this library's entry in LD_AUDIT. No other variable is needed, so none can get lost. */
static void find_folder(const char *list) {
    const char *entry = list;
    for (const char *at = list; *at; at++) {
        if (*at == ':') entry = at + 1;
        if (after(at, "/nemra-redirect/") && at - entry < LONGEST_ENTRY) {
            for (name_in_path = path; entry <= at;) *name_in_path++ = *entry++;
            return;
        }
    }
}

/* glibc hands a constructor the arguments of `main`. */
__attribute__((constructor)) static void start(int count, char **arguments, char **environment) {
    (void)count;
    const char *list = variable(environment, "LD_AUDIT=");
    if (list) find_folder(list);
    static_tls_start(arguments, environment);
}

static const struct library *recognise(const char *name) {
    for (const struct library *library = libraries; library < libraries + sizeof libraries / sizeof *libraries; library++) {
        const char *rest = after(name, library->stem);
        if (!rest) continue;
        /* A Python wheel renames the copy that it carries, as in libmpi-0a1b2c3d.so.12. */
        if (*rest == '-')
            for (rest++; (*rest >= '0' && *rest <= '9') || (*rest >= 'a' && *rest <= 'f');) rest++;
        if (!(rest = after(rest, ".so"))) continue;
        const char *minor = after(rest, library->version);
        if (!*rest || (minor && (!*minor || *minor == '.'))) return library;
    }
    return NULL;
}

static char *replacement(const struct library *library) {
    append(name_in_path, library->ours);
    return path;
}

static const char *soname(const struct link_map *object) {
    ElfW(Addr) strings = 0;
    const ElfW(Dyn) *name = NULL;
    for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_STRTAB) strings = entry->d_un.d_ptr;
        if (entry->d_tag == DT_SONAME) name = entry;
    }
    /* The loader has relocated the address, unless the dynamic section is read-only. */
    if (strings < object->l_addr) strings += object->l_addr;
    return name ? (const char *)strings + name->d_un.d_val : "";
}

static void say(const char *text) {
    const char *end = text;
    while (*end) end++;
    system_call(SYS_write, STDERR_FILENO, (long)text, end - text, 0);
}

EXPORT unsigned la_version(unsigned offered) { return offered < LAV_CURRENT ? offered : LAV_CURRENT; }

EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned step) {
    (void)cookie;
    const struct library *library = step == LA_SER_ORIG && name_in_path ? recognise(file_name(name)) : NULL;
    if (library && system_call(SYS_faccessat, AT_FDCWD, (long)replacement(library), F_OK, 0) == 0) return path;
    return (char *)name;
}

EXPORT unsigned la_objopen(struct link_map *object, Lmid_t namespace, uintptr_t *cookie) {
    (void)cookie;
    /* Another MPI can still arrive: through a link of another name, or with an ABI that nemra lacks. */
    const struct library *library = name_in_path ? recognise(soname(object)) : NULL;
    if (library && library->is_implementation && !equal(object->l_name, replacement(library))) {
        say("nemra: this program loads another MPI library, `"), say(object->l_name);
        say("`; link it with libmpi.so.12, or start it with that MPI's launcher\n");
        system_call(SYS_exit_group, 127, 0, 0, 0);
    }
    if (is_starting && namespace == LM_ID_BASE && file_name(object->l_name) != object->l_name)
        static_tls_make_room(object->l_name);
    return 0;
}

EXPORT void la_activity(uintptr_t *cookie, unsigned activity) {
    (void)cookie;
    if (activity == LA_ACT_CONSISTENT) is_starting = false;
}
