/* Guarding code that calls the kernel without libc, as safetensors does through Rust's rustix.
 *
 * A seccomp filter turns such a call into SIGSYS, whose handler does what libc's function would.
 * A filter outlives exec, so each covers only the addresses of one library's code.
 */
#include "overlay.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#if defined(__x86_64__)
#define REGISTERS(context) ((context)->uc_mcontext.gregs)
#define ARGUMENTS {REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8}
#define RESULT REG_RAX
#elif defined(__aarch64__)
#define REGISTERS(context) ((context)->uc_mcontext.regs)
#define ARGUMENTS {0, 1, 2, 3, 4}
#define RESULT 0
#endif

#ifdef REGISTERS

/* Each row has a system call, and what stands for it, given its arguments `a`. */
#define PATH(n) (const char *)a[n]
#define CALLS_IN_FOLDERS(ROW)                                                                      \
    ROW(openat, openat(a[0], PATH(1), a[2], (mode_t)a[3]))                                         \
    ROW(renameat, renameat(a[0], PATH(1), a[2], PATH(3)))                                          \
    ROW(renameat2, rename_with_flags(a[0], PATH(1), a[2], PATH(3), a[4]))                          \
    ROW(unlinkat, unlinkat(a[0], PATH(1), a[2]))                                                   \
    ROW(linkat, linkat(a[0], PATH(1), a[2], PATH(3), a[4]))                                        \
    ROW(symlinkat, symlinkat(PATH(0), a[1], PATH(2)))                                              \
    ROW(mkdirat, mkdirat(a[0], PATH(1), a[2]))                                                     \
    ROW(truncate, truncate(PATH(0), a[1]))
#ifdef SYS_open
#define CALLS(ROW)                                                                                 \
    CALLS_IN_FOLDERS(ROW)                                                                          \
    ROW(open, open(PATH(0), a[1], (mode_t)a[2]))                                                   \
    ROW(rename, rename(PATH(0), PATH(1)))                                                          \
    ROW(unlink, unlink(PATH(0)))                                                                   \
    ROW(rmdir, rmdir(PATH(0)))                                                                     \
    ROW(link, link(PATH(0), PATH(1)))                                                              \
    ROW(symlink, symlink(PATH(0), PATH(1)))                                                        \
    ROW(mkdir, mkdir(PATH(0), a[1]))
#else
#define CALLS CALLS_IN_FOLDERS
#endif

/* Old releases of libc do not declare it. Like the others above, this name leads to calls.c. */
int rename_with_flags(int, const char *, int, const char *, unsigned) __asm__("renameat2");

static long stand_in(int call, const long a[]) {
    switch (call) {
#define CASE(name, replacement)                                                                    \
    case SYS_##name:                                                                               \
        return replacement;
        CALLS(CASE)
    }
    return errno = ENOSYS, -1;
}

static void on_trap(int signal, siginfo_t *trap, void *context) {
    (void)signal;
    const int places[] = ARGUMENTS, earlier_error = errno;
    long arguments[5];
    for (int each = 0; each < 5; each++)
        arguments[each] = REGISTERS((ucontext_t *)context)[places[each]];
    long result = stand_in(trap->si_syscall, arguments);
    REGISTERS((ucontext_t *)context)[RESULT] = result < 0 ? -errno : result;
    errno = earlier_error;
}

#define LOAD(field, word)                                                                          \
    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field) + 4 * word)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define IF(test, value) BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1)
#define UNLESS(test, value) BPF_JUMP(BPF_JMP | test | BPF_K, value, 1, 0)
#define TRAP(name, replacement) IF(BPF_JEQ, SYS_##name), RETURN(TRAP),

/* A filter compares 32 bits at a time, so `first` and `last` must agree in their upper halves. */
static long add_filter(uint64_t first, uint64_t last) {
    struct sock_filter steps[] = {
        LOAD(instruction_pointer, 1), UNLESS(BPF_JEQ, first >> 32),     RETURN(ALLOW),
        LOAD(instruction_pointer, 0), UNLESS(BPF_JGE, (uint32_t)first), RETURN(ALLOW),
        IF(BPF_JGT, (uint32_t)last),  RETURN(ALLOW),                    LOAD(nr, 0),
        CALLS(TRAP) RETURN(ALLOW),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program);
}

/* Returns whether the code at these addresses is now guarded, in every thread. */
__attribute__((visibility("default"))) bool hpcfit_guard_code(uint64_t first, uint64_t last) {
    struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO};
    if (sigaction(SIGSYS, &action, NULL) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
        return false;
    for (; first >> 32 != last >> 32; first = (first | UINT32_MAX) + 1)
        if (add_filter(first, first | UINT32_MAX) != 0)
            return false;
    return add_filter(first, last) == 0;
}

#else

/* On other CPUs, rustix goes through libc. */
__attribute__((visibility("default"))) bool hpcfit_guard_code(void) { return true; }

#endif
