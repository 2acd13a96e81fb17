# A column-major D is served by swapping the operands, so four layouts cover all eight.
# A name ends with the tile, and with the cluster if there is one: 2x1 shares each load of B, and 1x2 each load of A.
version: 1
operations:
  - &hopper
    name: hopper_${type}_${layout}_${shape}
    for_each:
      type: &types [f16, bf16]
      # With K contiguous, one box holds a block's whole share of a stage. Otherwise a box is 64 wide.
      layouts: &layouts
        - {layout: rr, a: row, b: row, a_box: $m_share, b_box: 64}
        - &rc {layout: rc, a: row, b: column, a_box: $m_share, b_box: $n_share}
        - {layout: cr, a: column, b: row, a_box: 64, b_box: 64}
        - &cc {layout: cc, a: column, b: column, a_box: 64, b_box: $n_share}
      shapes: &shapes
        - &t128x256
          {m: 128, n: 256, stages: 4, alternate: false, schedule: stream-k, strip: 64, swizzle: 128,
           shape: 128x256_2x1, cluster: [2, 1], m_share: 128, n_share: 128}
        - {<<: *t128x256, shape: 128x256_1x2, cluster: [1, 2], m_share: 64, n_share: 256}
        - &t128x224
          {m: 128, n: 224, stages: 4, alternate: false, schedule: stream-k, strip: 32, swizzle: 64,
           shape: 128x224_2x1, cluster: [2, 1], m_share: 128, n_share: 112}
        - {<<: *t128x224, shape: 128x224_1x2, cluster: [1, 2], m_share: 64, n_share: 224}
        - &t128x192
          {m: 128, n: 192, stages: 4, alternate: false, schedule: stream-k, strip: 64, swizzle: 128,
           shape: 128x192_2x1, cluster: [2, 1], m_share: 128, n_share: 96}
        - {<<: *t128x192, shape: 128x192_1x2, cluster: [1, 2], m_share: 64, n_share: 192}
        - &t128x160
          {m: 128, n: 160, stages: 4, alternate: false, schedule: stream-k, strip: 32, swizzle: 64,
           shape: 128x160_2x1, cluster: [2, 1], m_share: 128, n_share: 80}
        - {<<: *t128x160, shape: 128x160_1x2, cluster: [1, 2], m_share: 64, n_share: 160}
        - &t128x128
          {m: 128, n: 128, stages: 6, alternate: true, schedule: persistent, strip: 64, swizzle: 128,
           shape: 128x128_2x1, cluster: [2, 1], m_share: 128, n_share: 64}
        - {<<: *t128x128, shape: 128x128_1x2, cluster: [1, 2], m_share: 64, n_share: 128}
        - {<<: *t128x128, shape: 128x128, cluster: [1, 1], m_share: 128, n_share: 128}
        - &t128x96
          {m: 128, n: 96, stages: 6, alternate: true, schedule: persistent, strip: 32, swizzle: 64,
           shape: 128x96_2x1, cluster: [2, 1], m_share: 128, n_share: 48}
        - {<<: *t128x96, shape: 128x96_1x2, cluster: [1, 2], m_share: 64, n_share: 96}
        - &t64x128
          {m: 64, n: 128, stages: 8, alternate: true, schedule: persistent, strip: 64, swizzle: 128,
           shape: 64x128, cluster: [1, 1], m_share: 64, n_share: 128}
        - {<<: *t64x128, shape: 64x128_2x1, cluster: [2, 1], n_share: 64}
        - {<<: *t64x128, shape: 64x128_1x2, cluster: [1, 2], m_share: 32}
        - &t64x96
          {m: 64, n: 96, stages: 8, alternate: true, schedule: persistent, strip: 32, swizzle: 64,
           shape: 64x96, cluster: [1, 1], m_share: 64, n_share: 96}
        - {<<: *t64x96, shape: 64x96_2x1, cluster: [2, 1], n_share: 48}
        - &t64x64
          {m: 64, n: 64, stages: 12, alternate: true, schedule: persistent, strip: 64, swizzle: 128,
           shape: 64x64, cluster: [1, 1], m_share: 64, n_share: 64}
        - {<<: *t64x64, shape: 64x64_2x1, cluster: [2, 1], n_share: 32}
        - {m: 128, n: 32, stages: 8, alternate: true, schedule: persistent, strip: 32, swizzle: 64,
           shape: 128x32, cluster: [1, 1], m_share: 128, n_share: 32}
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
    schedule: $schedule
    tile: [$m, $n, 64]
    ragged: true
    alignment: {a: 16, b: 16, c: 1, d: 16}
    # The kernel counts in 32 bits, and needs room to step past the last tile.
    limits: {m: 1000000000, n: 1000000000, k: 1000000000, tiles: 100000000}
    tensor_maps:
      a: &a_map {box: [$a_box, 64], swizzle: 128, shrinks: true}
      b: &b_map {box: [$b_box, 64], swizzle: 128, shrinks: true}
      d: &d_map {box: [16, $strip], swizzle: $swizzle, element_bytes: 2}
    launch: {cluster: $cluster, dependent: true}
    arguments: [a.map, b.map, d.map, a.batches, b.batches, m, n, k, k.shift, d.view, epilogue, cut, edge]
    activations: [relu, gelu, gelu_tanh, silu, sigmoid]
    summation: wgmma
    cost: hopper_${shape}

  # Here the groups take half of the columns each.
  - <<: *hopper
    for_each:
      type: *types
      layouts: *layouts
      shapes: [{<<: *t128x192, m: 192, n: 128, shape: 192x128_1x2, cluster: [1, 2], m_share: 96, n_share: 128}]

  # Unless a half is whole lines, that needs K contiguous in B.
  - <<: *hopper
    for_each:
      type: *types
      layouts: [*rc, *cc]
      shapes:
        - &t192x192
          {m: 192, n: 192, stages: 4, alternate: false, schedule: stream-k, strip: 32, swizzle: 64,
           shape: 192x192_2x1, cluster: [2, 1], m_share: 192, n_share: 96}
        - {<<: *t192x192, shape: 192x192_1x2, cluster: [1, 2], m_share: 96, n_share: 192}

  # These write D with ordinary stores, so its rows may start and end anywhere.
  - &unaligned
    <<: *hopper
    name: hopper_${type}_${layout}_${shape}_unaligned
    for_each:
      type: *types
      layouts: *layouts
      shapes: &unaligned_shapes
        - {<<: *t128x256, rotate: false}
        - {<<: *t128x128, rotate: true}
        - {<<: *t64x128, rotate: false}
    kernel: {<<: *kernel, constants: {<<: *constants, ROTATE: $rotate, d_map: null}}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *a_map, b: *b_map}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, k.shift, d.view, epilogue, cut, edge]
    cost: hopper_${shape}_unaligned

  # tf32 has half the K in a line and half the rate, so a step costs the same. wgmma reads it only with K contiguous.
  - <<: *hopper
    name: hopper_tf32_rc_${shape}
    for_each: {shapes: *shapes}
    layout: &k_major {a: row, b: column, d: row}
    precision: &f32 {a: f32, b: f32, accumulator: f32, d: f32}
    accuracy: tf32
    summation: wgmma_tf32
    tile: [$m, $n, 32]
    tensor_maps:
      a: {box: [$m_share, 32], swizzle: 128, shrinks: true, round_to_tf32: true}
      b: {box: [$n_share, 32], swizzle: 128, shrinks: true, round_to_tf32: true}
      d: *d_map

  - <<: *unaligned
    name: hopper_tf32_rc_${shape}_unaligned
    for_each: {shapes: *unaligned_shapes}
    layout: *k_major
    precision: *f32
    accuracy: tf32
    summation: wgmma_tf32
    tile: [$m, $n, 32]
    # With `edge`, these would spill.
    kernel: {<<: *kernel, constants: {<<: *constants, ROTATE: $rotate, d_map: null, edge: null}}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, k.shift, d.view, epilogue, cut]
    tensor_maps:
      a: {box: [$m_share, 32], swizzle: 128, round_to_tf32: true}
      b: {box: [$n_share, 32], swizzle: 128, round_to_tf32: true}

  # But it reads A from registers too, which lets A be column-major. With such a D, that serves a row-major product.
  - &turned
    <<: *hopper
    name: hopper_tf32_cc_${shape}
    for_each:
      shapes:
        - *t128x256
        - {<<: *t128x256, shape: 128x256_1x2, cluster: [1, 2], n_share: 256}
        - *t128x192
        - *t128x128
        - *t64x128
    layout: {a: column, b: column, d: row}
    precision: *f32
    accuracy: tf32
    summation: wgmma_tf32
    tile: [$m, $n, 32]
    tensor_maps:
      a: &turned_a {box: [32, 32], swizzle: 128, round_to_tf32: true}
      b: &turned_b {box: [$n_share, 32], swizzle: 128, shrinks: true, round_to_tf32: true}
      d: *d_map
    cost: hopper_cc_${shape}

  - <<: *turned
    name: hopper_tf32_ccc_${shape}
    layout: {a: column, b: column, c: any, d: column}
    kernel: {<<: *kernel, constants: {<<: *constants, d_map: null, shift: 0}}
    alignment: {a: 16, b: 16, c: 1, d: 1}
    tensor_maps: {a: *turned_a, b: *turned_b}
    arguments: [a.map, b.map, a.batches, b.batches, m, n, k, d.view, epilogue, cut, edge]
    cost: hopper_ccc_${shape}
