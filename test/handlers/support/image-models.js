import { readFileSync } from 'node:fs'
import { PbfWriter } from 'pbf'
import sharp from 'sharp'
import { encodeModel } from '../../../dist/src/artifacts/onnx/encode.js'

export function readData(name) {
  return readFileSync(new URL(`../data/${name}`, import.meta.url))
}

/** One class per element of the input, whose score is that element, passed through `last`. */
export function elementsAsScores(shape, { type = 'float32', last = 'Identity', batch = 'N' } = {}) {
  return encodeModel({
    inputs: [['image', type, [batch, ...shape]]],
    outputs: [['scores', 'float32', [batch, 'classes']]],
    nodes: [
      ['Cast', ['image'], ['floats'], { to: 1 }],
      ['Flatten', ['floats'], ['flat']],
      [last, ['flat'], ['scores']],
    ],
  })
}

/** Three classes, scored by the mean of each channel, for an image of any size. */
export const channelMeans = encodeModel({
  inputs: [['image', 'float32', ['N', 3, 'height', 'width']]],
  outputs: [['logits', 'float32', ['N', 3, 1, 1]]],
  nodes: [['GlobalAveragePool', ['image'], ['logits']]],
})

export function solid([r, g, b], width = 40, height = 30) {
  return sharp({ create: { width, height, channels: 3, background: { r, g, b } } })
    .png()
    .toBuffer()
}

/** Appends `metadata_props`, which is field 14 of a model. */
export function withMetadata(onnx, metadata) {
  const out = new PbfWriter()
  for (const [key, value] of Object.entries(metadata)) {
    out.writeMessage(14, () => {
      out.writeStringField(1, key)
      out.writeStringField(2, value)
    })
  }
  return Buffer.concat([onnx, out.finish()])
}

/** Gives each of `outputs`, a `floats` weight by its name, whatever the image is. */
export function givingAlways(outputs, inputs) {
  const names = Object.keys(outputs)
  return encodeModel({
    inputs,
    outputs: names.map((name) => [name, 'float32', outputs[name].dims]),
    nodes: names.map((name) => ['Identity', [`_${name}`], [name]]),
    weights: Object.fromEntries(names.map((name) => [`_${name}`, outputs[name]])),
  })
}
