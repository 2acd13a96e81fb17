# The planner transposes both sides as needed, so the target is always row-major or has no order.
version: 1
operations:
  - &pack
    name: pack_${bits}_${order}
    kind: pack
    for_each:
      width: &widths
        - {bits: 16, types: [f16, bf16], vector: 8}
        - {bits: 32, types: [f32], vector: 4}
        - {bits: 64, types: [f64], vector: 2}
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
    arguments: [a.view, d.view, negate, independent]
    cost: pack

  # From a complex matrix to a real view of it.
  - <<: *pack
    name: pack_${bits}_${order}_planes
    for_each:
      width: *widths
      source:
        - {order: row, tile: [16, 128]}
        - {order: column, tile: [64, 64]}
    arguments: [a.planes, d.view, negate, independent]
    cost: pack_planes

  - <<: *pack
    name: pack_${bits}_any_${target}
    for_each:
      width: *widths
      build:
        - {target: sm_90a, dependent: true}
        - {target: compute_70, dependent: false}
    layout: {a: any, d: any}
    architectures: [$target]
    tile: [32, 64]
    multiples: {}
    alignment: {a: 1, d: 1}
    launch: {grid: [tiles], dependent: $dependent}
    arguments: [a.planes, d.planes, negate, independent]
    cost: pack_any_${target}
