// Draws a circle, a square and a triangle, and has a network name each. It fails if one is wrong.

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernelgen/shapes.h"

enum { SIDE = 64, RADIUS = 18, KINDS = shapes_net_PROBABILITIES_LEN };
static const char *const NAMES[KINDS] = {"circle", "square", "triangle"};

static void check(int status) {
    if (status) {
        fprintf(stderr, "error: %s\n", shapes_last_error());
        exit(1);
    }
}

// In RGB, pixel by pixel.
static void draw(int kind, uint8_t *image) {
    for (int index = 0; index < shapes_net_IMAGE_LEN; index++) {
        int x = abs(index / 3 % SIDE - SIDE / 2), y = index / 3 / SIDE - SIDE / 2;
        bool inside[KINDS] = {x * x + y * y < RADIUS * RADIUS, x < RADIUS && abs(y) < RADIUS,
                              y < RADIUS && 2 * x < y + RADIUS};
        image[index] = inside[kind] ? 220 : 30;
    }
}

int main(void) {
    shapes_net_model *model;
    shapes_context *context;
    check(shapes_net_model_new(&model));
    check(shapes_context_new_serial(&context));

    uint8_t image[shapes_net_IMAGE_LEN];
    float probabilities[KINDS];
    shapes_net_args args = {
        .image_data = image, .image_len = shapes_net_IMAGE_LEN,
        .probabilities_data = probabilities, .probabilities_len = KINDS,
    };
    bool is_right = true;
    for (int kind = 0; kind < KINDS; kind++) {
        draw(kind, image);
        check(shapes_net_model_run(model, context, &args));
        int best = 0;
        for (int other = 1; other < KINDS; other++) {
            if (probabilities[other] > probabilities[best]) best = other;
        }
        printf("drew a %s, saw a %s (%.1f %%)\n", NAMES[kind], NAMES[best], 100 * probabilities[best]);
        is_right &= best == kind;
    }

    shapes_context_free(context);
    shapes_net_model_free(model);
    return !is_right;
}
