/* Which instruction sets this CPU has, and the operating system lets programs use. */

enum { PORTABLE, AVX2, AVX512 };

#if defined(__x86_64__)
#include <cpuid.h>

/* The bits of XCR0 which say that the kernel saves the 256-bit and the 512-bit registers. */
#define SAVES_YMM 0x06u
#define SAVES_ZMM 0xe6u

static int has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int widest_set(void) {
    unsigned eax, ebx, ecx, edx, saved;
    __cpuid(1, eax, ebx, ecx, edx);
    if (!has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA) || __get_cpuid_max(0, 0) < 7)
        return PORTABLE;
    __asm__("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
    __cpuid_count(7, 0, eax, ebx, ecx, edx);
    if (!has(saved, SAVES_YMM) || !has(ebx, bit_AVX2))
        return PORTABLE;
    unsigned avx512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL;
    return has(saved, SAVES_ZMM) && has(ebx, avx512) ? AVX512 : AVX2;
}
#else
static int widest_set(void) { return PORTABLE; }
#endif

/* Returns an index into INSTRUCTION_SETS in build.py. */
__attribute__((visibility("default"))) int widest_instruction_set(void) { return widest_set(); }
