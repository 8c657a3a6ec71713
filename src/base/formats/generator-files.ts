// The names that Optimum gives a generator's graphs. A variant adds a suffix, such as `_fp16`.

const partName =
  /^(.*?)(encoder_model|decoder_model_merged|decoder_with_past_model|decoder_model)(_\w+)?\.onnx$/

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

/** What a decoder's file cannot generate without. An encoder is of use by itself. */
export function otherGraphsOf(name: string, exists: (name: string) => boolean): string[] {
  const parts = generatorPartsOf(name, exists)
  if (parts === undefined || parts.encoder === name) return []
  return [parts.decoder, parts.firstDecoder ?? [], parts.encoder ?? []]
    .flat()
    .filter((it) => it !== name)
}

/** The decoder of the set with no suffix, or of the only set. */
export function usualDecoderAmong(names: readonly string[]): string | undefined {
  const sets = names.map((name) => generatorPartsOf(name, (it) => names.includes(it)))
  const decoders = new Set(sets.flatMap((parts) => parts?.decoder ?? []))
  const merged = [...decoders].filter((name) => name.includes('decoder_model_merged'))
  const choices = merged.length > 0 ? merged : [...decoders]
  if (choices.length === 1 && !sets.includes(undefined)) return choices[0]
  return choices.find((name) =>
    /^(onnx\/)?decoder_(model_merged|with_past_model)\.onnx$/.test(name),
  )
}
