/* How much memory this process takes. */

static long kib(const char *field) {
    char line[200];
    long value = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0) value = atol(line + strlen(field) + 1);
    fclose(status);
    CHECK(value >= 0);
    return value;
}

/* Makes VmHWM start again from what is resident now, and returns that. */
static long reset_peak_kib(void) {
    FILE *peak = fopen("/proc/self/clear_refs", "w");
    CHECK(peak && fputs("5", peak) >= 0 && fclose(peak) == 0);
    return kib("VmRSS");
}
