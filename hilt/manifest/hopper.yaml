# A column-major D is served by swapping the operands, so four layouts cover all eight.
# A name ends with the tile, and with _x2 where a cluster of two tiles shares each load of B.
version: 1
operations:
  - &hopper
    name: hopper_${type}_${layout}_${shape}
    for_each:
      type: &types [f16, bf16]
      # With K contiguous, one box holds a block's whole share of a stage. Otherwise a box is 64 wide.
      layouts: &layouts
        - {layout: rr, a: row, b: row, a_box: $m, b_box: 64}
        - {layout: rc, a: row, b: column, a_box: $m, b_box: $n_share}
        - {layout: cr, a: column, b: row, a_box: 64, b_box: 64}
        - {layout: cc, a: column, b: column, a_box: 64, b_box: $n_share}
      shapes:
        - &wide
          {shape: 128x256_x2, m: 128, n: 256, cluster: 2, n_share: 128, stages: 4, alternate: false,
           strip: 64, swizzle: 128,
           cost: {launch: 2.95, tile: 0.77, step: 0.631, latency: 0.508, uncached: 0.077, epilogue: 3.18}}
        - {shape: 128x224_x2, m: 128, n: 224, cluster: 2, n_share: 112, stages: 4, alternate: false,
           strip: 32, swizzle: 64,
           cost: {launch: 2.56, tile: 0.88, step: 0.542, latency: 0.469, uncached: 0.068, epilogue: 3.35}}
        - {shape: 128x192_x2, m: 128, n: 192, cluster: 2, n_share: 96, stages: 4, alternate: false,
           strip: 64, swizzle: 128,
           cost: {launch: 2.62, tile: 0.92, step: 0.484, latency: 0.391, uncached: 0.025, epilogue: 2.13}}
        - &square
          {shape: 128x128_x2, m: 128, n: 128, cluster: 2, n_share: 64, stages: 6, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1, tile: 1.84, step: 0.389, latency: 0.259, uncached: 0.019, epilogue: 2.65, overlapped: true}}
        - {shape: 128x128, m: 128, n: 128, cluster: 1, n_share: 128, stages: 6, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.07, tile: 1.58, step: 0.451, latency: 0.236, uncached: 0.08, epilogue: 2.72, overlapped: true}}
        - &small
          {shape: 64x128, m: 64, n: 128, cluster: 1, n_share: 128, stages: 8, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.23, tile: 0.99, step: 0.319, latency: 0.134, uncached: 0.118, epilogue: 1.54, overlapped: true}}
        - {shape: 64x64, m: 64, n: 64, cluster: 1, n_share: 64, stages: 12, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.38, tile: 0.64, step: 0.195, latency: 0.112, uncached: 0.054, epilogue: 0.88, overlapped: true}}
    opcode: tensor_op
    layout: {a: $a, b: $b, d: row}
    precision: {a: $type, b: $type, accumulator: f32, d: [$type, f32]}
    kernel: &kernel
      python: ../kernels/hopper.py
      entry: hopper
      warps: 8
      registers: 168
      constants: &constants {STAGES: $stages, STRIP: $strip, ALTERNATE: $alternate}
    architectures: [sm_90a]
    schedule: persistent
    tile: [$m, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 16}
    # The kernel counts in 32 bits, and needs room to step past the last tile.
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: &a_map {box: [$a_box, 64], swizzle: 128}
      b: &b_map {box: [$b_box, 64], swizzle: 128}
      d: {box: [16, $strip], swizzle: $swizzle, element_bytes: 2}
    launch: {cluster: [$cluster], dependent: true}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    cost: $cost

  # These write D with ordinary stores, so its rows may start and end anywhere.
  - <<: *hopper
    name: hopper_${type}_${layout}_${shape}_unaligned
    for_each:
      type: *types
      layouts: *layouts
      shapes:
        - {<<: *wide, rotate: false,
           cost: {launch: 0, tile: 4.85, step: 0.64, latency: 0.529, uncached: 0.04, epilogue: 2.24}}
        - {<<: *square, rotate: true,
           cost: {launch: 0, tile: 3.46, step: 0.393, latency: 0.24, uncached: 0.064, epilogue: 2.65, overlapped: true}}
        - {<<: *small, rotate: false,
           cost: {launch: 0.9, tile: 1.36, step: 0.361, latency: 0.135, uncached: 0.063, epilogue: 1.53, overlapped: true}}
    kernel: {<<: *kernel, constants: {<<: *constants, ROTATE: $rotate, d_map: null}}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *a_map, b: *b_map}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]
