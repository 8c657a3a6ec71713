// Reads float16 values in bulk.
import { getFloat16 } from '@petamoriken/float16'

/** The value of each bit pattern, since a lookup is far faster than a conversion. */
let table: Float32Array | undefined

export function widenFloat16(bits: Uint16Array): Float32Array {
  if (table === undefined) {
    const all = new DataView(Uint16Array.from({ length: 2 ** 16 }, (_, pattern) => pattern).buffer)
    table = Float32Array.from({ length: 2 ** 16 }, (_, pattern) =>
      getFloat16(all, pattern * 2, true),
    )
  }
  const values = new Float32Array(bits.length)
  for (let at = 0; at < bits.length; at++) values[at] = table[bits[at] as number] as number
  return values
}
