import { existsSync } from 'node:fs'
import { basename, join, relative } from 'node:path'
import type { App } from '../app.js'
import type { ServerConfig } from '../base/config/server-config.js'
import { sum } from '../base/core/collections.js'
import type { ModelStatus } from '../base/core/servable.js'
import { elementCount, type TensorMetadata } from '../base/core/tensor.js'
import { findBuiltInHandler } from '../base/system/built-in-handlers.js'

const maxPrintedValues = 200

/** A shell command that calls each model that has workers, and each workflow that has a sample. */
export function exampleCalls(app: App, config: ServerConfig): string[] {
  const curl = (route: string, name: string): string =>
    curlFor(app, `/${route}/${encodeURIComponent(name)}`, config)
  const models = app.models().filter(({ maxWorkers }) => maxWorkers > 0)
  return [
    ...models.map((model) => modelCall(curl('predictions', model.name), model)),
    ...app
      .workflows()
      .flatMap(({ name, files }) => sampleCall(curl('wfpredict', name), files.directory) ?? []),
  ]
}

const fileKinds: Readonly<Record<string, string>> = { image: 'picture', audio: 'sound file' }

/** What an example call to an image or a speech model does not show. */
export function pictureHint(app: App): string | undefined {
  const kinds = app
    .models()
    .filter(({ directory }) => sampleIn(directory) === undefined)
    .flatMap(({ handler }) => fileKinds[findBuiltInHandler(handler)?.input ?? ''] ?? [])
  if (kinds.length === 0) return undefined
  return `For a ${[...new Set(kinds)].join(' or a ')} of your own, give curl -T FILE in place of the content type and -d.`
}

function curlFor({ urls, keyFile }: App, path: string, config: ServerConfig): string {
  const inferenceUrl = urls.inference
  const target = inferenceUrl.startsWith('unix:')
    ? `--unix-socket ${quote(inferenceUrl.slice('unix:'.length))} ${quote(`http://localhost${path}`)}`
    : quote(inferenceUrl.replace('//0.0.0.0:', '//127.0.0.1:') + path)
  const isSelfSigned =
    inferenceUrl.startsWith('https:') && !config.keystore && !config.certificate_file
  const key =
    keyFile === undefined ? '$KEY' : `$(node -p 'require("./${basename(keyFile)}").inference.key')`
  const token = config.disable_token_authorization ? '' : ` -H "Authorization: Bearer ${key}"`
  return `curl ${isSelfSigned ? '-k ' : ''}${target}${token}`
}

function sampleIn(directory: string): string | undefined {
  return ['png', 'jpg', 'wav', 'flac', 'mp3', 'ogg', 'json', 'txt']
    .map((type) => join(directory, `sample.${type}`))
    .find(existsSync)
}

function sampleCall(curl: string, directory: string): string | undefined {
  const sample = sampleIn(directory)
  return sample && `${curl} -T ${quote(relative('.', sample))}`
}

function modelCall(curl: string, model: ModelStatus): string {
  const withSample = sampleCall(curl, model.directory)
  if (withSample !== undefined) return withSample
  const handler = findBuiltInHandler(model.handler)
  if (handler?.input === 'tensors' && model.inputs !== undefined)
    return tensorCall(curl, model.inputs)
  const { body, contentType } = handler?.sample ?? { body: '{}', contentType: 'application/json' }
  const header = contentType === undefined ? '' : ` -H 'Content-Type: ${contentType}'`
  return `${curl}${header} -d ${quote(body)}`
}

function tensorCall(curl: string, signature: readonly TensorMetadata[]): string {
  const inputs = signature.map((input) => ({ ...input, dims: exampleDims(input) }))
  const values = sum(inputs.map(({ dims }) => elementCount(dims)))
  const body = (fill: (input: (typeof inputs)[number]) => string): string =>
    `{"inputs":{${inputs.map((input) => `${JSON.stringify(input.name)}:${fill(input)}`).join(',')}}}`
  const element = ({ type }: TensorMetadata): string =>
    ({ string: '"text"', bool: 'true' })[type as string] ?? '1'
  if (values <= maxPrintedValues) {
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
