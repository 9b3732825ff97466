/* The fast Fourier transform. */

struct turn {
    float cosine;
    float sine;
};

/* Replaces `count` real numbers, a power of two, by their spectrum. Turn j is -j / count of a
 * circle, for j below count / 2. */
KERNEL void fft(float *real, float *imaginary, size_t count, const struct turn *turns) {
    size_t mirrored = 0;
    for (size_t at = 0; at < count; at++) {
        imaginary[at] = 0.0f;
        if (at < mirrored) {
            const float held = real[at];
            real[at] = real[mirrored];
            real[mirrored] = held;
        }
        /* Counts on, with the bits in reverse order. */
        size_t bit = count / 2;
        for (; mirrored & bit; bit /= 2) {
            mirrored ^= bit;
        }
        mirrored |= bit;
    }

    for (size_t half = 1; half < count; half *= 2) {
        for (size_t offset = 0; offset < half; offset++) {
            const struct turn turn = turns[offset * (count / 2 / half)];
            for (size_t even = offset; even < count; even += 2 * half) {
                const size_t odd = even + half;
                const float across = real[odd] * turn.cosine - imaginary[odd] * turn.sine;
                const float up = real[odd] * turn.sine + imaginary[odd] * turn.cosine;
                real[odd] = real[even] - across;
                imaginary[odd] = imaginary[even] - up;
                real[even] += across;
                imaginary[even] += up;
            }
        }
    }
}
