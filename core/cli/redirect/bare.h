/* What the redirect library uses in place of the C library. Linking that would load a second copy into each process. */
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A negative result is a failure. */
static inline long system_call(long number, long first, long second, long third, long fourth) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = fourth;
    /* The kernel returns in rax, and overwrites only rcx, r11 and the memory that the arguments name. */
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
    return number;
#else
    /* Other processors pay for the second copy. */
    return syscall(number, first, second, third, fourth);
#endif
}

/* What follows `prefix` in `text`, or NULL if `text` begins otherwise. */
static inline const char *after(const char *text, const char *prefix) {
    for (; *prefix; text++, prefix++)
        if (*text != *prefix) return NULL;
    return text;
}

/* What follows the first `part` in `text`, or NULL if there is none. */
static inline const char *after_first(const char *text, const char *part) {
    for (; *text; text++)
        if (after(text, part)) return after(text, part);
    return NULL;
}

static inline bool equal(const char *text, const char *other) {
    const char *rest = after(text, other);
    return rest && !*rest;
}

/* Copies `text` to `end`, where there must be room, and returns the new end. */
static inline char *append(char *end, const char *text) {
    while ((*end = *text++)) end++;
    return end;
}

static inline const char *variable(char **environment, const char *name_and_equals) {
    for (; *environment; environment++)
        if (after(*environment, name_and_equals)) return after(*environment, name_and_equals);
    return NULL;
}
