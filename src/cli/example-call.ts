import { existsSync } from 'node:fs'
import { join, relative } from 'node:path'
import type { ModelStatus } from '../core/servable.js'
import type { TensorMetadata } from '../core/tensor.js'

/** A grey PNG of one pixel. */
const tinyImage =
  'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg=='
const mostPrintedValues = 200

/** A shell command that calls the model. Undefined if it cannot answer. */
export function exampleCall(
  inferenceUrl: string,
  model: ModelStatus,
  needsToken: boolean,
): string | undefined {
  if (model.maxWorkers === 0) return undefined
  const path = `/predictions/${encodeURIComponent(model.name)}`
  const target = inferenceUrl.startsWith('unix:')
    ? `--unix-socket ${quote(inferenceUrl.slice('unix:'.length))} ${quote(`http://localhost${path}`)}`
    : quote(inferenceUrl.replace('//0.0.0.0:', '//127.0.0.1:') + path)
  const token = needsToken
    ? ` -H "Authorization: Bearer $(node -p 'require("./key_file.json").inference.key')"`
    : ''
  const curl = `curl ${target}${token}`

  const sample = ['png', 'jpg', 'json', 'txt']
    .map((type) => join(model.directory, `sample.${type}`))
    .find(existsSync)
  if (sample !== undefined) return `${curl} -T ${quote(relative('.', sample))}`
  if (model.handler === 'image_classifier')
    return `${curl} -H 'Content-Type: text/plain' -d ${tinyImage}`
  if (model.handler.startsWith('text_')) return `${curl} -d 'A first sentence to try.'`
  if (model.handler !== 'tensor' || model.inputs === undefined)
    return `${curl} -H 'Content-Type: application/json' -d '{}'`

  const inputs = model.inputs.map((input) => ({ ...input, dims: exampleDims(input) }))
  const values = inputs.reduce((sum, { dims }) => sum + dims.reduce((a, b) => a * b, 1), 0)
  const body = (fill: (input: (typeof inputs)[number]) => string): string =>
    `{"inputs":{${inputs.map((input) => `${JSON.stringify(input.name)}:${fill(input)}`).join(',')}}}`
  const element = ({ type }: TensorMetadata): string =>
    ({ string: '"text"', bool: 'true' })[type as string] ?? '1'
  if (values <= mostPrintedValues) {
    const list = (inner: string, size: number): string => `[${Array(size).fill(inner)}]`
    return `${curl} -d ${quote(body((input) => input.dims.reduceRight(list, element(input))))}`
  }
  const filled = (inner: string, size: number): string => `Array(${size}).fill(${inner})`
  const script = `JSON.stringify(${body((input) => input.dims.reduceRight(filled, element(input)))})`
  return `node -p ${quote(script)} | ${curl} -d @-`
}

function exampleDims({ shape }: TensorMetadata): number[] {
  const isImage = shape.length === 4
  return shape.map((axis, index) => {
    if (typeof axis === 'number') return axis
    if (index === 0) return 1
    return isImage && index > 1 ? 224 : 3
  })
}

function quote(word: string): string {
  return /^[\w%+,./:=@-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`
}
