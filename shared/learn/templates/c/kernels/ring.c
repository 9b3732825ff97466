/* A window that is filled one reading at a time. */

/* Place t of a channel's ring is at input + t * stride. */
struct ring {
    uint32_t input;
    uint32_t stride;
};

KERNEL void reverse(float *x, struct ring ring, size_t start, size_t end) {
    float *const channel = x + ring.input;
    for (; start + 1 < end; start++, end--) {
        const float held = channel[start * ring.stride];
        channel[start * ring.stride] = channel[(end - 1) * ring.stride];
        channel[(end - 1) * ring.stride] = held;
    }
}

/* Turns a ring of `length` readings, in place, until the one at `oldest` is first. */
KERNEL void straighten(float *x, struct ring ring, size_t length, size_t oldest) {
    reverse(x, ring, 0, oldest);
    reverse(x, ring, oldest, length);
    reverse(x, ring, 0, length);
}
