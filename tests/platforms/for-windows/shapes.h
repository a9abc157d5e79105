/* A shape calls `next` from a frame of some kind. */
typedef unsigned long long Choices;
typedef void Next(Choices);
typedef void Shape(Choices, Next *);

#define OWN __attribute__((noipa))
#define KEEP(value) ({ __asm__ volatile("" : : "r"(value) : "memory"); })
