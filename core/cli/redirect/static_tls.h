/* Undoes the one harm of LD_AUDIT.
 *
 * With an audit library, glibc fixes the size of a thread's static storage before it loads the program's libraries.
 * They must then fit into a reserve of under 2 KiB, which jemalloc or ThreadSanitizer do not. A larger reserve for all
 * processes would come out of every thread's stack. So a process that needs more executes itself again, with as much
 * as it needs. None of its code has run by then. */
#pragma once

void static_tls_start(char **arguments, char **environment);

/* Accounts for a library that the program starts with. It does not return if the reserve is too small. */
void static_tls_make_room(const char *library);
