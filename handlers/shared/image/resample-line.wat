;; One line of a resize, four neighbouring bytes at a time, in Pillow's fixed-point arithmetic.
;; The build assembles it to resample-line.wasm.
(module
  (import "host" "memory" (memory 1))
  (import "host" "fractionBits" (global $fractionBits i32))

  ;; All are addresses or distances in bytes, but for $length, which counts the pixels to make.
  ;; $starts, $counts and $weights are the arrays of `Taps` in kernels.ts.
  (func (export "resampleLine")
    (param $source i32) (param $target i32) (param $step i32) (param $length i32)
    (param $starts i32) (param $counts i32) (param $weights i32) (param $weightsStep i32)
    (local $from i32) (local $weight i32) (local $endWeight i32)
    (local $half v128) (local $sums v128)

    (local.set $half
      (i32x4.splat (i32.shl (i32.const 1) (i32.sub (global.get $fractionBits) (i32.const 1)))))

    (loop $eachPixel
      (local.set $from
        (i32.add (local.get $source) (i32.mul (i32.load (local.get $starts)) (local.get $step))))
      (local.set $weight (local.get $weights))
      (local.set $endWeight
        (i32.add (local.get $weights) (i32.mul (i32.load (local.get $counts)) (i32.const 4))))
      (local.set $sums (local.get $half))

      ;; sums += the four bytes at $from, times the weight
      (loop $eachTap
        (local.set $sums
          (i32x4.add
            (local.get $sums)
            (i32x4.mul
              (i32x4.extend_low_i16x8_u (v128.load8x8_u (local.get $from)))
              (v128.load32_splat (local.get $weight)))))
        (local.set $from (i32.add (local.get $from) (local.get $step)))
        (local.set $weight (i32.add (local.get $weight) (i32.const 4)))
        (br_if $eachTap (i32.lt_u (local.get $weight) (local.get $endWeight))))

      ;; Narrowing clamps to 0-255.
      (local.set $sums (i32x4.shr_s (local.get $sums) (global.get $fractionBits)))
      (local.set $sums (i16x8.narrow_i32x4_s (local.get $sums) (local.get $sums)))
      (v128.store32_lane 0
        (local.get $target) (i8x16.narrow_i16x8_u (local.get $sums) (local.get $sums)))

      (local.set $target (i32.add (local.get $target) (local.get $step)))
      (local.set $starts (i32.add (local.get $starts) (i32.const 4)))
      (local.set $counts (i32.add (local.get $counts) (i32.const 4)))
      (local.set $weights (i32.add (local.get $weights) (local.get $weightsStep)))
      (br_if $eachPixel (local.tee $length (i32.sub (local.get $length) (i32.const 1)))))))
