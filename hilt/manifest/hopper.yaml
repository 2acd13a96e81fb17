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
           cost: {launch: 2.97, tile: 0.37, step: 0.705, latency: 0.495, uncached: 0.035, epilogue: 2.73}}
        - {shape: 128x224_x2, m: 128, n: 224, cluster: 2, n_share: 112, stages: 4, alternate: false,
           strip: 32, swizzle: 64,
           cost: {launch: 2.66, tile: 0.67, step: 0.585, latency: 0.476, uncached: 0.085, epilogue: 2.85}}
        - {shape: 128x192_x2, m: 128, n: 192, cluster: 2, n_share: 96, stages: 4, alternate: false,
           strip: 64, swizzle: 128,
           cost: {launch: 3.05, tile: 0.46, step: 0.511, latency: 0.373, uncached: 0.066, epilogue: 2.32}}
        - &square
          {shape: 128x128_x2, m: 128, n: 128, cluster: 2, n_share: 64, stages: 6, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.52, tile: 1.39, step: 0.386, latency: 0.306, uncached: 0.031, epilogue: 2.75, overlapped: true}}
        - {shape: 128x128, m: 128, n: 128, cluster: 1, n_share: 128, stages: 6, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.77, tile: 1.08, step: 0.442, latency: 0.24, uncached: 0.109, epilogue: 2.71, overlapped: true}}
        - &small
          {shape: 64x128, m: 64, n: 128, cluster: 1, n_share: 128, stages: 8, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.76, tile: 0.63, step: 0.321, latency: 0.123, uncached: 0.029, epilogue: 1.64, overlapped: true}}
        - {shape: 64x64, m: 64, n: 64, cluster: 1, n_share: 64, stages: 12, alternate: true,
           strip: 64, swizzle: 128,
           cost: {launch: 1.97, tile: 0.25, step: 0.203, latency: 0.1, uncached: 0, epilogue: 1.15, overlapped: true}}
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
           cost: {launch: 2.97, tile: 2.85, step: 0.705, latency: 0.525, uncached: 0.041, epilogue: 2.73}}
        - {<<: *square, rotate: true,
           cost: {launch: 1.52, tile: 2.81, step: 0.393, latency: 0.306, uncached: 0.049, epilogue: 2.75, overlapped: true}}
        - {<<: *small, rotate: false,
           cost: {launch: 1.78, tile: 0.74, step: 0.348, latency: 0.124, uncached: 0.06, epilogue: 1.69, overlapped: true}}
    kernel: {<<: *kernel, constants: {<<: *constants, ROTATE: $rotate, d_map: null}}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *a_map, b: *b_map}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, batch, d.view, epilogue]
