import { Float16Array } from '@petamoriken/float16'
import type { TensorInputs } from '../../../src/base/core/tensor.js'
import { type Axes, type Pixels, toGrey } from './geometry.js'
import { dimsOf, type ImageInput } from './model-input.js'
import { resample } from './resample.js'
import type { Transform } from './transform.js'

const arrays = {
  float32: Float32Array,
  float16: Uint16Array,
  float64: Float64Array,
  uint8: Uint8Array,
  int8: Int8Array,
  int32: Int32Array,
}

/** Gives the function that applies `transform` to decoded pixels. */
export function tensorMaker(
  input: ImageInput,
  transform: Transform,
): (image: Pixels, axes: Axes) => TensorInputs {
  const { name, type, layout } = input
  const { channels, channelOrder, interpolation } = transform
  const tables = Array.from({ length: channels }, (_, channel) =>
    valueTable(type, transform, channel),
  )

  return (image, { horizontal, vertical }) => {
    const source = channels === 1 ? toGrey(image) : image
    const kept = resample(source, horizontal, vertical, interpolation)
    const { data: pixels, channels: pixelStep } = kept
    const area = kept.width * kept.height
    const data = new arrays[type](area * channels)
    const step = layout === 'NHWC' ? channels : 1
    for (const [channel, table] of tables.entries()) {
      // A grey image feeds its one channel to all three.
      let from = (channelOrder === 'BGR' ? 2 - channel : channel) % pixelStep
      let to = layout === 'NHWC' ? channel : channel * area
      for (; from < pixels.length; from += pixelStep, to += step) {
        data[to] = table[pixels[from] as number] as number
      }
    }
    return { [name]: { type, data, dims: dimsOf(layout, channels, kept) } }
  }
}

/** The model's element for each of a channel's 256 levels. */
function valueTable(type: ImageInput['type'], { scale, mean, std }: Transform, channel: number) {
  const values = Array.from(
    { length: 256 },
    (_, level) => (level * scale - (mean[channel] as number)) / (std[channel] as number),
  )
  if (type === 'float16') return new Uint16Array(new Float16Array(values).buffer)
  if (type.startsWith('float')) return new arrays[type](values)
  const table = new arrays[type](values.map(Math.round))
  if (values.every((value, level) => Math.round(value) === table[level])) return table
  throw new Error(`The scale, mean and std give values that do not fit the model's ${type} input.`)
}
