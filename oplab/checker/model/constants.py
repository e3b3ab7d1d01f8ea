"""Every constant that a verdict depends on, with its reason. `docs/verdicts.md` gives the method."""

# Rounding noise

AMPLIFICATION = 4
"""Noise is this many times as coarse as real rounding, so that a few runs reach what is rare in a real one. The largest
of them lies about nine of the real standard deviations out."""
FUNCTION_ULPS = 2
"""Library functions are not correctly rounded. Amplified, this covers the 4 ulps that CUDA and NumPy document."""
FEW_TERMS = 9
"""A 16-bit sum of so many, as over a 3 by 3 window, may round after each. A longer one is accumulated in float32."""
MOST_STEPS = 3000
"""A NumPy reference with more operations is a loop over elements, too slow to follow. It counts as opaque."""

# The allowance

WIDE_ULPS = 8
"""A result of 32 bits or more passes unexamined within this many ulps: `assert_close` allows 11."""
NARROW_ULPS = 0.5
"""The same for 16 bits, where a step is computed wider and rounded once. With the result's own rounding it makes one
ulp, which also covers truncation."""
FIRST_RUNS = 3
"""Noisy runs before dearer explanations are tried. They settle most sound results."""
PATIENCE = 32
"""Runs in a row that explain no further element, before one is called wrong. Where real rounding crosses a jump, each
run does so with a chance of about 0.4."""
MOST_RUNS = 96
"""An error just at the edge of the noise has elements explained for ever."""
WEIGHING_RUNS = 8
"""Runs that settle the elements' weights, before a common error is held against a result."""
LARGEST_OF_RUNS = 2.3
"""The expected largest of `PATIENCE` normal deviations, in standard deviations."""
COMMON_MARGIN = 0.75
"""Of the runs' largest common error, which makes seven standard deviations: it is one test, not one an element."""
UNUSUAL_SHARE = 2
"""An element is left out of the test for a common error if its own share of that may be this many times the lower
quartile's. Rounding alone varies by less."""
PLAINLY_WRONG = 16
"""While shrinking, an error this many times its allowance needs no further runs. The result is judged in full."""

TAIL_GROWTH = 2.5
"""An element is in a tail if halving the inputs makes it this many times larger, ..."""
TAIL_STEEPENING = 1.25
"""... and the second halving does this many times less. For a power, such as `1 / x`, both do the same."""
SATURATION_GROWTH = 1.2
"""The same for how much a gradient's entry changes with the inputs. Its tail starts sooner, where it nears a limit."""
MOVES = 4
"""Random moves that measure that change. One may shift two inputs alike, and so show nothing."""
TAIL_HALVINGS = 3
"""How far back the size that it died away from is looked for. Further out than that, a tail is zero."""

UNSEEN_STEPS = 2
"""How many roundings in 16 bits the steps of an opaque reference amount to: four of them, at random."""
TERM_STEP = 2.0**-4
"""How far inputs move when the terms of an opaque reference are counted: past the rounding of every dtype."""
EQUAL_TERMS = 0.25
"""Adding n equal terms one by one is off by up to n times this many ulps. An opaque sum is allowed that much."""

# Gradients

OTHER_FORMULA = 1.5
"""A backward is seldom the chain rule of the reference's steps, so an entry may stray this many times as far."""
KINK_ULPS = 2
"""A kernel's own rounding may put an input on either side of a kink that is this close."""
NEAR_ULPS = 2
"""Without a derivative, slopes are also measured this many times the unexamined ulps away, and any of them is right."""
INFINITESIMAL = 2.0**-300
"""A step off zero that changes no value, and whose cube is still a float64."""
ROUND_NUMBERS = 256
"""A round number is a multiple of one over this, and no larger than it."""
MOST_KINKS = 8
"""How many disputed entries of one gradient are settled by differences, which take several calls each."""
OTHER_KINKS = 1 / 16
"""Kinks in other inputs leave no verdict on an entry if they are this share of its error: where several meet, the chain
rule need not give a slope from either side."""
JUMP = 1000
"""A difference quotient this many times both the claim and the derivative has stepped over a jump."""
UNBOUNDED_GROWTH = 1.5
"""A slope that grows this much as a point is approached is infinite there, so inf or NaN is right."""
NOISE_SHARE = 0.01
"""Jumps under this share of a function's range nearby are noise, as from a solver. Larger ones are its shape."""
NOISE_JUMPS = 16
"""An iteration that stops is off by several of its last steps, and one such step is what a jump shows."""

# Passes

HEADROOM = 4
"""Drawn values stay this far under the dtype's largest, as every framework doubles a value on the way somewhere."""
COARSE_POWER = 1 / 3
"""A resolution is coarse if it leaves less than this share of the arithmetic's digits: 0.5% in float32."""
LEAST_EXAMPLES = 20
"""Or a tenth of those wanted, if that is fewer."""
LEAST_OF_A_PRECISION = 1 / 16
"""A report names a coarser precision as the cause only of an error of at least this many of its ulps."""

# Given arrays

VARIED_BOUND = 300.0
"""How far from zero a variation's values go, unless the given ones go further: past where `exp` overflows in float32,
and a square in float16."""
LEAST_FOLLOWED = 4
"""A whole-number argument that equals a size changes with it from here on. A smaller one may as well be an axis."""
REPEATS = 16
"""Further calls on given arrays, for a kernel that is right only at first."""

# Models

SCREEN_ON_THE_WHOLE = 1.5
"""A layer is no suspect if its errors are within this many times its reference's own in that dtype, as root mean
squares. An error as large as that rounding shows, and in 16 bits another order of sums does not."""
SCREEN_SUM_ORDER = 4.0
"""From 32 bits up, sums are taken in the dtype itself, and their order does show. This many spacings allow for it."""
SCREEN_BY_ROW = 3.0
"""Each error must also be within this many times the largest that the reference has in its row."""

# Cost

LARGE = 1 << 17
"""Elements. From here on, what is only informative is left out."""
SAMPLE = 1 << 15
"""Elements that are handled at a time, and that a resolution is measured on."""
RESIDENT = 1 << 20
"""Elements. A larger example stays on its device, and is judged there in chunks."""
MOST_ON_HOST = 1 << 24
"""Elements. Up to here, a mismatch in a sum over all the chunks is settled by judging the example whole."""
