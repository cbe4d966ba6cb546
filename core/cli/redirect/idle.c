/* Stands in for the redirect library in 32-bit processes, whose loader would complain of a 64-bit one. */
__attribute__((visibility("default"))) unsigned la_version(unsigned offered) { return offered; }
