#pragma once

// Written by scripts/derive_polynomials.py. Coefficients start at the lowest power. An
// error is relative to the function's result, and leaves out the rounding of each step.

// clang-format off
namespace tiledag::detail::numerics {

/// exp(t) = 1 + t + t^2 P(t), for t in [-0.3467, 0.3467]. Error 3.1e-09.
inline constexpr float kExp[] = {
    4.99999940e-01f,
    1.66665211e-01f,
    4.16682586e-02f,
    8.36867467e-03f,
    1.38213951e-03f,
};

/// expm1(t) = t + t^2 P(t), for t in [-0.3467, 0.3467]. Error 1.4e-08.
inline constexpr float kExpm1[] = {
    4.99999970e-01f,
    1.66665435e-01f,
    4.16675024e-02f,
    8.36653914e-03f,
    1.38645549e-03f,
};

/// 2^t = 1 + t P(t), for t in [-0.5, 0.5]. Error 3.6e-09.
inline constexpr float kExp2[] = {
    6.93147182e-01f,
    2.40226448e-01f,
    5.55035882e-02f,
    9.61883366e-03f,
    1.33913034e-03f,
    1.52413151e-04f,
};

/// 2^t = 1 + t P(t), for t in [-0.5, 0.5]. Error 9.4e-08.
inline constexpr float kExp2ForTanh[] = {
    6.93147004e-01f,
    2.40222424e-01f,
    5.55070117e-02f,
    9.67149623e-03f,
    1.32738904e-03f,
};

/// 2^t = 1 + t P(t), for t in [0, 1]. Error 2.9e-06.
inline constexpr float kFastExp2[] = {
    6.93044841e-01f,
    2.41280228e-01f,
    5.22424355e-02f,
    1.34267034e-02f,
};

/// log(1 + t) = t + t^2 P(t), for t in [-0.2929, 0.4142]. Error 3.0e-08.
inline constexpr float kLog[] = {
    -4.99999911e-01f,
    3.33339512e-01f,
    -2.50017911e-01f,
    1.99620679e-01f,
    -1.65698200e-01f,
    1.49173439e-01f,
    -1.43115804e-01f,
    8.74125659e-02f,
};

/// log(1 + t) = t + t^2 P(t), for t in [-0.25, 0.5]. Error 2.8e-08.
inline constexpr float kLog1p[] = {
    -5.00000596e-01f,
    3.33335489e-01f,
    -2.49934927e-01f,
    1.99771076e-01f,
    -1.68221325e-01f,
    1.49830341e-01f,
    -1.20696254e-01f,
    5.41683249e-02f,
};

/// log(1 + t) = t + t^2 P(t), for t in [-0.2929, 0.4142]. Error 8.4e-06.
inline constexpr float kFastLog[] = {
    -4.99917418e-01f,
    3.32740307e-01f,
    -2.53879458e-01f,
    2.19280973e-01f,
    -1.42161220e-01f,
};

/// log(1 + t) = t + t^2 P(t), for t in [0, 1]. Error 3.3e-08.
inline constexpr float kLog1pOfFraction[] = {
    -4.99996483e-01f,
    3.33213300e-01f,
    -2.48572171e-01f,
    1.91538483e-01f,
    -1.37541890e-01f,
    7.92088881e-02f,
    -3.00683789e-02f,
    5.36545599e-03f,
};

/// log2((1 + s) / (1 - s)) = s (2 / ln 2 + t P(t)), with t = s^2, for t in [0, 0.02945]. Error
/// 1.2e-11.
inline constexpr float kPowLog2[] = {
    9.61796701e-01f,
    5.77079058e-01f,
    4.11906570e-01f,
    3.36924165e-01f,
};

/// 2^t = 1 + t c + t P(t), with c the f32 nearest to ln 2, for t in [-0.501, 0.501]. Error 2.0e-09.
inline constexpr float kPowExp2[] = {
    2.06480628e-08f,
    2.40226477e-01f,
    5.55033199e-02f,
    9.61845741e-03f,
    1.33990706e-03f,
    1.53482339e-04f,
};

/// sin(x) = x + x t P(t), with t = x^2, for t in [0, 0.6273]. Error 4.2e-09.
inline constexpr float kSin[] = {
    -1.66666538e-01f,
    8.33211001e-03f,
    -1.95086395e-04f,
};

/// cos(x) = 1 + t P(t), with t = x^2, for t in [0, 0.6273]. Error 1.4e-10.
inline constexpr float kCos[] = {
    -5.00000000e-01f,
    4.16666456e-02f,
    -1.38873013e-03f,
    2.44307266e-05f,
};

/// tan(x) = x + x t P(t), with t = x^2, for t in [0, 0.6273]. Error 2.0e-08.
inline constexpr float kTan[] = {
    3.33331347e-01f,
    1.33393839e-01f,
    5.33622093e-02f,
    2.46074162e-02f,
    2.83244811e-03f,
    9.55722760e-03f,
};

/// asin(x) = x + x t P(t), with t = x^2, for t in [0, 0.25]. Error 4.9e-09.
inline constexpr float kAsin[] = {
    1.66667521e-01f,
    7.49531016e-02f,
    4.54690196e-02f,
    2.41855029e-02f,
    4.21570130e-02f,
};

/// atan(x) = x + x t P(t), with t = x^2, for t in [0, 1]. Error 2.6e-09.
inline constexpr float kAtan[] = {
    -3.33332986e-01f,
    1.99985355e-01f,
    -1.42641261e-01f,
    1.09516539e-01f,
    -8.40205029e-02f,
    5.79356179e-02f,
    -3.11574973e-02f,
    1.09043466e-02f,
    -1.79144985e-03f,
};

/// sinh(x) = x + x t P(t), with t = x^2, for t in [0, 1]. Error 3.6e-10.
inline constexpr float kSinh[] = {
    1.66666672e-01f,
    8.33331514e-03f,
    1.98416659e-04f,
    2.78998391e-06f,
};

/// tanh(x) = x + x t P(t), with t = x^2, for t in [0, 0.5625]. Error 3.3e-08.
inline constexpr float kTanh[] = {
    -3.33330691e-01f,
    1.33265316e-01f,
    -5.33907674e-02f,
    1.96659155e-02f,
    -4.77018254e-03f,
};

/// tanh(x) = x P(t) / Divisor(t), with t = x^2, for t in [0, 42.25]. Error 6.0e-07.
inline constexpr float kFastTanh[] = {
    9.99999404e-01f,
    1.23829655e-01f,
    2.34916015e-03f,
    4.27596615e-06f,
};
inline constexpr float kFastTanhDivisor[] = {
    1.00000000e+00f,
    4.57158387e-01f,
    2.14080904e-02f,
    1.50234642e-04f,
};

/// atanh(x) = x + x t P(t), with t = x^2, for t in [0, 0.25]. Error 1.4e-09.
inline constexpr float kAtanh[] = {
    3.33333015e-01f,
    2.00024500e-01f,
    1.42238647e-01f,
    1.18156500e-01f,
    5.16333804e-02f,
    1.76337257e-01f,
};

/// erf(x) = x + x P(t), with t = x^2, for t in [0, 1]. Error 4.0e-08.
inline constexpr float kErf[] = {
    1.28379121e-01f,
    -3.76123250e-01f,
    1.12801753e-01f,
    -2.67112274e-02f,
    4.91748378e-03f,
    -5.63121634e-04f,
};

/// erf(1 + t) = 1 - P(t)^4, for t in [0, 3]. Error 1.4e-08.
inline constexpr float kErfTail[] = {
    6.29769504e-01f,
    -4.15485620e-01f,
    4.32707090e-03f,
    5.07963262e-02f,
    -3.69782071e-03f,
    -5.52911358e-03f,
    1.35187758e-03f,
    1.41111168e-05f,
    -2.40206427e-05f,
};

/// erf(x) = x P(t) / Divisor(t), with t = x^2, for t in [0, 10.89]. Error 2.2e-06.
inline constexpr float kFastErf[] = {
    1.12837720e+00f,
    1.54745325e-01f,
    4.31267843e-02f,
    7.44623714e-04f,
};
inline constexpr float kFastErfDivisor[] = {
    1.00000000e+00f,
    4.70485419e-01f,
    9.49496552e-02f,
    9.25473496e-03f,
};

/// exp(-t^2) / erfc(t) = 1 + t (c + P(t) / Divisor(t)), with c the f32 nearest to sqrt(pi), for t
/// in [0, 10.1]. Error 2.0e-08.
inline constexpr float kErfc[] = {
    -6.44073725e-01f,
    -5.58003485e-01f,
    -2.21852168e-01f,
    -3.84303443e-02f,
};
inline constexpr float kErfcDivisor[] = {
    1.00000000e+00f,
    1.29057336e+00f,
    7.86827385e-01f,
    2.55754858e-01f,
    3.84352989e-02f,
};

/// erfc(t) = exp(-t^2) P(t) / Divisor(t), for t in [0, 10.1]. Error 4.2e-07.
inline constexpr float kFastErfc[] = {
    9.99999583e-01f,
    1.02528477e+00f,
    4.79326725e-01f,
    9.68393460e-02f,
};
inline constexpr float kFastErfcDivisor[] = {
    1.00000000e+00f,
    2.15363646e+00f,
    1.90975094e+00f,
    8.49024355e-01f,
    1.71662629e-01f,
};

/// 2^(t / c) = 1 + t P(t), with c the first 15 bits of ln 4, for t in [-0.6934, 0.6934]. Error
/// 5.5e-09.
inline constexpr float kGaussian[] = {
    5.00001073e-01f,
    1.25000522e-01f,
    2.08329894e-02f,
    2.60412879e-03f,
    2.61963578e-04f,
    2.18470832e-05f,
};

/// erfc(t / sqrt(2)) / 2 = exp(-t^2 / 2) P(t) / Divisor(t), for t in [0, 14.75]. Error 1.7e-08.
inline constexpr float kNormalTail[] = {
    5.00000000e-01f,
    4.38799530e-01f,
    1.83609679e-01f,
    4.07596901e-02f,
    4.13513603e-03f,
};
inline constexpr float kNormalTailDivisor[] = {
    1.00000000e+00f,
    1.67548406e+00f,
    1.20405734e+00f,
    4.70459551e-01f,
    1.02175668e-01f,
    1.03651332e-02f,
};

/// erfinv(x) = x P(t), with t = -log(1 - x^2), for t in [0, 5]. Error 3.7e-08.
inline constexpr float kErfinv[] = {
    8.86226892e-01f,
    2.32014179e-01f,
    1.15472991e-02f,
    -2.33200914e-03f,
    -1.29555236e-04f,
    4.56620401e-05f,
    3.63451340e-06f,
    -1.91086292e-06f,
    2.14306652e-07f,
    -8.50169180e-09f,
};

/// erfinv(x) = x P(t), with t = sqrt(-log(1 - x^2)) - 3, for t in [-0.77, 1]. Error 7.8e-08.
inline constexpr float kErfinvTail[] = {
    2.83297682e+00f,
    1.00167382e+00f,
    9.44076385e-03f,
    -7.61879189e-03f,
    5.72979497e-03f,
    -3.68553004e-03f,
    1.36923371e-03f,
    1.12391332e-04f,
    -2.14948901e-04f,
};

/// erfinv(x) = x P(t), with t = sqrt(-log(1 - x^2)) - 5, for t in [-1.01, 1.01]. Error 3.2e-07.
inline constexpr float kErfinvFarTail[] = {
    4.84990692e+00f,
    1.01030719e+00f,
    -1.44933874e-04f,
    -2.41370610e-04f,
    8.67647032e-05f,
};

/// pi / 2, as a sum.
inline constexpr float kHalfPiPieces[] = {
    1.57079625e+00f,
    7.54978942e-08f,
    5.39030253e-15f,
};

/// 2 / pi, as a sum. The product of an f32 with any but the last is exact.
inline constexpr double kTwoOverPiPieces[] = {
    6.3661976903676987e-01,
    3.3308114738561656e-09,
    2.2760100478101360e-18,
    2.5268260189002822e-26,
    1.6682867657019525e-34,
    1.1588713353428143e-43,
};

}  // namespace tiledag::detail::numerics
