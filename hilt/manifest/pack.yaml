# The planner transposes both sides as needed, so the target is always row-major or has no order.
version: 1
operations:
  - &pack
    name: pack_${bits}_${order}
    kind: pack
    for_each:
      width: &widths
        - &halves {bits: 16, types: [f16, bf16], vector: 8}
        - &singles {bits: 32, types: [f32, s32], vector: 4}
        - &doubles {bits: 64, types: [f64], vector: 2}
      source:
        - {order: row, tile: [16, 256]}
        - {order: column, tile: [64, 64]}
    layout: {a: $order, d: row}
    precision: {d: $types}
    kernel: {python: ../kernels/pack.py, entry: pack, warps: 8}
    architectures: [sm_90a]
    tile: $tile
    ragged: true
    multiples: {n: $vector}
    alignment: {a: 1, d: 16}
    launch: {grid: [tiles], dependent: true}
    arguments: [a.view, d.view, negate, independent, gate]
    cost: pack

  - <<: *pack
    for_each:
      width: [&bytes {bits: 8, types: [u8, s8, e4m3, e5m2], vector: 16}]
      source:
        - {order: row, tile: [16, 512]}
        - {order: column, tile: [64, 128]}
    cost: pack_8_${order}

  - <<: *pack
    name: pack_8_column_aligned
    for_each: {width: [*bytes], source: [{order: column, tile: [128, 128]}]}
    multiples: {m: 16, n: 16}
    alignment: {a: 16, d: 16}
    cost: pack_8_column_aligned

  # From a complex matrix to a real view of it.
  - <<: *pack
    name: pack_${bits}_${order}_planes
    for_each:
      width: *widths
      source:
        - {order: row, tile: [16, 128]}
        - {order: column, tile: [64, 64]}
    arguments: [a.planes, d.view, negate, independent, gate]
    cost: pack_planes

  - <<: *pack
    name: pack_${bits}_any_${target}
    for_each:
      width: [*bytes, *halves, *singles, *doubles]
      build: &builds
        - {target: sm_90a, dependent: true}
        - {target: compute_70, dependent: false}
    layout: {a: any, d: any}
    architectures: [$target]
    tile: [32, 64]
    multiples: {}
    alignment: {a: 1, d: 1}
    launch: {grid: [tiles], dependent: $dependent}
    arguments: [a.planes, d.planes, negate, independent, gate]
    cost: pack_any_${target}

  # Blocked layouts, elements narrower than a byte, and rounding to a small integer.
  - <<: *pack
    name: convert_${target}
    for_each: {build: *builds}
    layout: {a: any, d: any}
    precision: {a: &all [u8, s8, s4, u4, b1, e4m3, e5m2, f16, bf16, f32, s32, f64, s64, bool], d: *all}
    kernel: {python: ../kernels/convert.py, entry: convert, warps: 8, registers: 80}
    architectures: [$target]
    tile: [32, 64]
    multiples: {}
    alignment: {a: 1, d: 1}
    launch: {grid: [tiles], dependent: $dependent}
    arguments: [a.blocks, d.blocks, flags.any, independent]
    cost: convert

  - <<: *pack
    name: widen_4_s8_${order}
    for_each:
      source:
        - {order: row, tile: [32, 512]}
        - {order: column, tile: [128, 128]}
    precision: {a: [s4, u4], d: s8}
    kernel: {python: ../kernels/widen.py, entry: widen, warps: 8, constants: {BITS: 4, scales: null, zeros: null, zero: null}}
    multiples: {n: 16}
    arguments: [a.view, d.view, independent]
    cost: widen_${order}

  - <<: *pack
    name: widen_${bits}_${type}_${order}
    for_each:
      width:
        - {bits: 4, types: [s4, u4]}
        - {bits: 8, types: [s8, u8, e4m3, e5m2]}
      type: [f16, bf16]
      source:
        - {order: row, tile: [32, 256]}
        - {order: column, tile: [128, 64]}
    precision: {a: $types, d: $type}
    kernel: {python: ../kernels/widen.py, entry: widen, warps: 8, constants: {BITS: $bits}}
    multiples: {n: 8}
    arguments: [a.view, d.view, independent, a.scales, a.zeros, zero]
    cost: widen_weights_${order}

  - <<: *pack
    name: pack_1_${order}
    for_each: {order: [row]}
    precision: {d: b1}
    kernel: {python: ../kernels/trim.py, entry: trim, warps: 8}
    tile: [16, 2048]
    multiples: {n: 8}
    arguments: [a.view, d.view, independent]
    cost: pack_8_row

  - <<: *pack
    name: count_b1
    kind: count
    for_each: {order: [row]}
    precision: {a: b1, d: s32}
    kernel: {python: ../kernels/count.py, entry: count, warps: 8, constants: {WORDS: 512}}
    tile: [8, 1]
    multiples: {}
    alignment: {a: 16, d: 4}
    arguments: [a.view, d.view, independent]
    cost: count

  - name: cast_${target}
    kind: cast
    for_each: {target: [sm_90a, compute_70]}
    layout: {a: any, d: any}
    precision:
      a: [bool, s8, u8, s16, u16, s32, u32, s64, u64, e4m3, e5m2, f16, bf16, f32, f64, c64, c128]
      d: [bool, s8, u8, s16, u16, s32, u32, s64, u64, f16, bf16, f32, f64, c64, c128]
    kernel: {python: ../kernels/cast.py, entry: cast, warps: 8}
    architectures: [$target]
    tile: [16, 64]
    ragged: true
    alignment: {a: 1, d: 1}
    launch: {grid: [tiles]}
    arguments: [a.blocks, d.blocks]
