// x64 processors without VNNI add pairs of 8-bit products in 16 bits, which large weights overflow.
import { encodeModel } from '../../artifacts/onnx/encode.js'
import type { OnnxSession } from './session.js'

const side = 16

export const overflowProbe = Buffer.from(
  encodeModel({
    inputs: [['x', 'uint8', [side, side]]],
    outputs: [['y', 'int32']],
    nodes: [['MatMulInteger', ['x', 'weights'], ['y']]],
    weights: {
      weights: { type: 'int8', dims: [side, side], data: new Int8Array(side * side).fill(127) },
    },
  }),
)

/** `probe` is a session of `overflowProbe`. */
export async function overflows(probe: OnnxSession): Promise<boolean> {
  const data = new Uint8Array(side * side).fill(255)
  const { y } = await probe.runChecked({ x: { type: 'uint8', data, dims: [side, side] } })
  return y?.data[0] !== side * 255 * 127
}
