# 8-bit integers, bits, FP8 and quantised weights on Hopper. All need K contiguous, and 4-bit pairs are widened to s8.
version: 1
operations:
  - &narrow
    name: narrow_${a}_${b}_${shape}
    for_each:
      types: [&s8 {a: s8, b: s8, k: 128, sums: s32, d: &whole [s32, s8, u8, f16, bf16, f32], multiple: 1, method: s8}]
      shapes:
        - &t128x256 {m: 128, n: 256, stages: 4, strip: 64, swizzle: 128, shape: 128x256_2x1, cluster: [2, 1], m_share: 128, n_share: 128}
        - &t128x256_1x2 {<<: *t128x256, shape: 128x256_1x2, cluster: [1, 2], m_share: 64, n_share: 256}
        - &t128x192 {<<: *t128x256, n: 192, shape: 128x192_2x1, n_share: 96}
        - &t128x128 {<<: *t128x256, n: 128, stages: 6, shape: 128x128_2x1, n_share: 64}
        - &t128x128_1x2 {<<: *t128x128, shape: 128x128_1x2, cluster: [1, 2], m_share: 64, n_share: 128}
        - &t64x128 {m: 64, n: 128, stages: 8, strip: 64, swizzle: 128, shape: 64x128, cluster: [1, 1], m_share: 64, n_share: 128}
        - &t64x64 {m: 64, n: 64, stages: 10, strip: 32, swizzle: 64, shape: 64x64, cluster: [1, 1], m_share: 64, n_share: 64}
    opcode: tensor_op
    layout: {a: row, b: column, d: row}
    precision: {a: $a, b: $b, accumulator: $sums, d: $d}
    kernel: &kernel
      python: ../kernels/narrow.py
      entry: narrow
      warps: 8
      registers: 168
      constants: &unscaled {STAGES: $stages, a_scales: null, b_scales: null}
    architectures: [sm_90a]
    schedule: stream-k
    tile: [$m, $n, $k]
    ragged: true
    multiples: {k: $multiple}
    alignment: {a: 16, b: 16, c: 1, d: 16}
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: {box: [$m_share, 128], swizzle: 128}
      b: {box: [$n_share, 128], swizzle: 128}
      d: {box: [16, $strip], swizzle: $swizzle, element_bytes: 2}
    launch: {cluster: $cluster, dependent: true}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, k.shift, d.view, scaled_epilogue, cut]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: narrow_${method}_${shape}

  - <<: *narrow
    for_each:
      types: &other_integers
        - {<<: *s8, a: u8}
        - {<<: *s8, b: u8}
        - {<<: *s8, a: u8, b: u8}
        - {<<: *s8, a: b1, b: b1, k: 1024, multiple: 8}
      shapes: [*t128x256, *t128x256_1x2, *t64x128]

  # FP8, added up in the tensor cores.
  - &fast
    <<: *narrow
    name: narrow_${a}_${b}_${shape}_fast
    for_each:
      types: [&e4m3 {a: e4m3, b: e4m3, k: 128, sums: f32, d: [bf16, f16, f32, e4m3, e5m2], multiple: 1, method: e4m3}]
      shapes: [*t128x256, *t128x256_1x2, *t128x192]
    accuracy: fast
    summation: wgmma_e4m3
    cost: narrow_s8_${shape}

  - <<: *fast
    for_each:
      types: &other_floats
        - {<<: *e4m3, a: e5m2}
        - {<<: *e4m3, b: e5m2}
        - {<<: *e4m3, a: e5m2, b: e5m2}
      shapes: [*t128x256]

  # FP8, added in f32 after each step.
  - <<: *narrow
    for_each:
      types: [*e4m3]
      shapes: [*t128x256, *t128x256_1x2, *t128x192, *t128x128, *t128x128_1x2, {<<: *t64x128, stages: 6}, *t64x64]
    kernel: {<<: *kernel, constants: {<<: *unscaled, PROMOTES: true}}
    summation: promoted

  # The same, with block scales if there are any.
  - &promoted
    <<: *narrow
    name: narrow_${a}_${b}_${shape}_blocks
    for_each:
      types: [*e4m3]
      shapes: [*t128x256, *t128x256_1x2, *t128x128, *t128x128_1x2, *t64x64]
    kernel: {<<: *kernel, constants: &scaled {STAGES: $stages}}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, k.shift, d.view, scaled_epilogue, cut, a.scales, b.scales]
    scale_lines: {b: 128}
    summation: promoted
    cost: narrow_blocks_${shape}

  - <<: *promoted
    for_each: {types: *other_floats, shapes: [*t128x256, *t128x256_1x2]}

  - &thin
    <<: *narrow
    name: thin_${a}_${b}_64x${n}
    for_each:
      types: [*s8]
      shapes: &thin_shapes
        - &t64x16 {n: 16, stages: 11}
        - &t64x32 {n: 32, stages: 9}
        - {n: 64, stages: 6}
    layout: {a: row, b: column, d: any}
    kernel: &thin_kernel {python: ../kernels/thin.py, entry: thin, warps: 8, registers: 128, constants: *unscaled}
    schedule: split-k
    tile: [64, $n, $k]
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps:
      a: {box: [64, 128], swizzle: 128, shrinks: true}
      b: {box: [$n, 128], swizzle: 128, shrinks: true}
    launch: {grid: [tiles], dependent: true}
    arguments: [a.map, b.map, a.batches, b.batches, k, k.shift, d.view, scaled_epilogue, edge]
    cost: thin_${method}_64x${n}

  - <<: *thin
    for_each: {types: *other_integers, shapes: [*t64x32]}

  - <<: *thin
    for_each: {types: [*e4m3], shapes: *thin_shapes}
    kernel: {<<: *thin_kernel, constants: {<<: *unscaled, PROMOTES: true}}
    summation: promoted

  - &thin_promoted
    <<: *thin
    name: thin_${a}_${b}_64x${n}_blocks
    for_each: {types: [*e4m3], shapes: [*t64x16, *t64x32]}
    kernel: {<<: *thin_kernel, constants: *scaled}
    arguments: [a.map, b.map, a.batches, b.batches, k, k.shift, d.view, scaled_epilogue, edge, a.scales, b.scales]
    summation: promoted
    cost: thin_blocks_64x${n}

  - <<: *thin_promoted
    for_each: {types: *other_floats, shapes: [*t64x32]}

  # The planner turns the product so that the weights are A.
  - <<: *thin
    name: weights_${bits}_${type}_128x${n}
    for_each:
      type: [f16, bf16]
      shapes:
        - &w4 {bits: 4, a: [s4, u4], k: 256, n: 16, stages: 3, registers: 80, resident: 2}
        - {<<: *w4, n: 32, stages: 4, registers: 168, resident: null}
        - {<<: *w4, n: 64, stages: 4, registers: 168, resident: null}
        - &w8 {bits: 8, a: [s8, u8, e4m3, e5m2], k: 128, n: 16, stages: 4, registers: 80, resident: 2}
        - {<<: *w8, n: 64, stages: 6, registers: 168, resident: null}
    precision: {a: $a, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: {python: ../kernels/weights.py, entry: weights, warps: 8, registers: $registers, constants: *scaled}
    tile: [128, $n, $k]
    multiples: {}
    launch: {grid: [tiles], dependent: true, resident: $resident}
    tensor_maps:
      a: {box: [128, 128], swizzle: 128}
      b: {box: [$n, 64], swizzle: 128, shrinks: true}
    arguments: [a.map, b.map, a.batches, b.batches, a.type, k, k.shift, d.view, scaled_epilogue, a.scales, a.zeros, zero, edge.absent]
    summation: weights
    cost: weights_${bits}_128x${n}
