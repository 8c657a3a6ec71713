// A model's weights as transformers saves them: one safetensors file, or shards and their index.
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { isRecord, parseJsonOr } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { confine } from '../../base/formats/paths.js'
import { readSafetensors, type StoredTensor } from '../../base/formats/safetensors.js'
import { decodeText } from '../../base/formats/text-file.js'

export const weightsFile = 'model.safetensors'
export const indexFile = 'model.safetensors.index.json'

const copyAgain = 'Download or copy it again.'

/** The files that hold the weights. With no single file in the folder, its index must be there. */
export function listShards(folder: string): string[] {
  if (existsSync(join(folder, weightsFile))) return [weightsFile]
  const index = parseJsonOr(decodeText(readFileSync(join(folder, indexFile))), undefined)
  if (index === undefined)
    throw new ServeError('INVALID_MODEL', `${indexFile} is not valid JSON`, copyAgain)
  const names = isRecord(index) && isRecord(index.weight_map) ? Object.values(index.weight_map) : []
  const isShard = (name: unknown): name is string =>
    typeof name === 'string' && name.endsWith('.safetensors') && confine(name) === name
  if (names.length > 0 && names.every(isShard)) return [...new Set(names)]
  throw new ServeError(
    'INVALID_MODEL',
    `${indexFile} does not list safetensors files of its own folder`,
    copyAgain,
  )
}

/** `undefined` stands for any length. */
export type Shape = readonly (number | undefined)[]

export class Checkpoint {
  readonly #tensors = new Map<string, StoredTensor>()

  /** A model that was saved with a head has `prefix` before the names of all but the head's tensors. */
  constructor(
    folder: string,
    private readonly prefix: string,
  ) {
    for (const shard of listShards(folder)) {
      if (!existsSync(join(folder, shard))) {
        const message = `${shard} is missing, though ${indexFile} lists it`
        throw new ServeError('INVALID_MODEL', message, 'Download or copy it.')
      }
      for (const [name, tensor] of readSafetensors(join(folder, shard))) {
        // The first checkpoints of BERT have TensorFlow's names.
        const modern = name
          .replace(/Norm\.gamma$/, 'Norm.weight')
          .replace(/Norm\.beta$/, 'Norm.bias')
        this.#tensors.set(modern, tensor)
      }
    }
  }

  has(name: string): boolean {
    return this.#find(name) !== undefined
  }

  get(name: string, shape: Shape): StoredTensor {
    const tensor = this.#find(name)
    const fix = 'Check that config.json and the weights belong to the same model.'
    if (tensor === undefined)
      throw new ServeError('INVALID_MODEL', `The weights have no tensor ${name}`, fix)
    const { dims } = tensor
    if (dims.length !== shape.length || dims.some((dim, at) => dim !== (shape[at] ?? dim))) {
      const wanted = shape.map((dim) => dim ?? 'any').join(', ')
      const message = `The tensor ${name} is [${dims.join(', ')}], but config.json calls for [${wanted}]`
      throw new ServeError('INVALID_MODEL', message, fix)
    }
    // This rejects a type that is no float, before anything is written.
    tensor.read(0, 0)
    return tensor
  }

  #find(name: string): StoredTensor | undefined {
    return this.#tensors.get(`${this.prefix}.${name}`) ?? this.#tensors.get(name)
  }
}
