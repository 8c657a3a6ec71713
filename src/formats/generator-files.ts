// The names that Optimum gives a generator's graphs. A variant adds a suffix, such as `_fp16`.

const partName = /^(.*?)(encoder_model|decoder_model_merged|decoder_with_past_model|decoder_model)(_\w+)?\.onnx$/

export interface GeneratorParts {
  readonly decoder: string
  readonly firstDecoder: string | undefined
  readonly encoder: string | undefined
}

/** The graphs that belong with the file `name`. Undefined if it is no part of such a set. */
export function generatorPartsOf(
  name: string,
  exists: (name: string) => boolean,
): GeneratorParts | undefined {
  const [, folder, part, suffix = ''] = partName.exec(name) ?? []
  if (part === undefined) return undefined
  const find = (it: string): string | undefined =>
    [`${folder}${it}${suffix}.onnx`].find((candidate) => exists(candidate))
  const encoder = find('encoder_model')
  const merged = part === 'decoder_with_past_model' ? undefined : find('decoder_model_merged')
  if (merged !== undefined) return { decoder: merged, firstDecoder: undefined, encoder }
  const decoder = find('decoder_with_past_model')
  if (decoder !== undefined) return { decoder, firstDecoder: find('decoder_model'), encoder }
  return undefined
}
