import { Tokenizer as LibraryTokenizer } from '@huggingface/tokenizers'
import { isRecord } from '../../src/core/records.js'
import { messageOf } from '../shared/errors.js'
import { readJson } from '../shared/model-files.js'
import { bertNormalizer } from './bert-normalizer.js'

/** The part of the library that is used here. Its own declarations do not resolve under Node's rules. */
export interface Library {
  normalizer: ((text: string) => string) | null
  readonly model: { readonly unk_token_id?: number }
  readonly post_processor: ((first: string[], second: string[] | null) => Framed) | null
  pre_tokenizer: ((text: string, place: { section_index: number }) => string[]) | null
  readonly special_tokens: readonly string[]
  readonly all_special_ids: readonly number[]
  tokenize(text: string): string[]
  decode(ids: readonly number[], options: { clean_up_tokenization_spaces: boolean }): string
  id_to_token(id: number): string | undefined
  token_to_id(token: string): number | undefined
}

export interface Framed {
  readonly tokens: readonly string[]
  readonly tokens_pair?: readonly string[] | null
  readonly token_type_ids?: readonly number[]
}

export function openLibrary(modelDir: string): Library {
  const file = readJson(modelDir, 'tokenizer.json')
  if (file === undefined) {
    throw new Error(
      "The model has no tokenizer.json. Add the one that the tokenizer's save_pretrained() writes, with --extra-files or in the archive.",
    )
  }
  let library: Library
  try {
    library = new LibraryTokenizer(file, {})
  } catch (error) {
    throw new Error(`tokenizer.json cannot be used: ${messageOf(error)}`)
  }
  if (isRecord(file) && isRecord(file.normalizer) && file.normalizer.type === 'BertNormalizer') {
    library.normalizer = bertNormalizer(file.normalizer)
  }
  return library
}
