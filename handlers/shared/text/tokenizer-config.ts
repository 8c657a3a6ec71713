// What tokenizer_config.json and the older files beside it say. The Rust library reads none of them.

import { isRecord } from '../../../src/base/core/collections.js'
import {
  anything,
  flag,
  number,
  numberType,
  oneOf,
  oneOrMore,
  text,
  valueType,
} from '../../../src/base/core/values.js'
import { type Fields, only, pickFields, readFields } from '../../../src/base/formats/fields.js'
import { ignoredKeys, jsonObject, readJson } from '../model-files.js'

const configFile = 'tokenizer_config.json'

/** Each is about padding, decoding or saving, or is one that transformers ignores too. */
const inertKeys = ignoredKeys(`add_bos_token add_eos_token backend chat_template
  clean_up_tokenization_spaces do_basic_tokenize errors full_tokenizer_file init_inputs is_local language_codes legacy_behaviour
  local_files_only max_length merges_file name_or_path never_split
  pad_to_multiple_of pad_token_type_id padding padding_side processor_class response_schema
  response_template sp_model_kwargs spaces_between_special_tokens special_tokens_map_file stride
  tokenizer_file truncation truncation_strategy use_default_system_prompt use_fast
  from_slow vocab_file vocab_size vocab_type extra_ids remove_space normalization tgt_lang
  wordpieces_prefix clean_text lowercase add_special_tokens trust_remote_code return_tensors
  return_token_type_ids do_lowercase device_map torch_dtype revision cache_dir
  return_attention_mask return_offsets_mapping return_special_tokens_mask pad_to_max_length verbose
  decode_with_prefix_space source_lang target_lang source_spm target_spm spm_file added_tokens_file
  unk_id bos_token_id eos_token_id pad_token_id offset mask_token_sent num_madeup_words
  max_model_input_sizes model_type tokenizer_type transformers_version tool_parser_type subfolder
  from_tf from_pt force_download low_cpu_mem_usage dtype attn_implementation _commit_hash _from_auto`)

const configSchema = {
  tokenizer_class: text,
  model_input_names: oneOrMore(text),
  model_max_length: numberType('a number', (it) => !Number.isNaN(it)),
  max_len: number,
  truncation_side: oneOf('left', 'right'),
  do_lower_case: flag,
  strip_accents: flag,
  keep_accents: flag,
  tokenize_chinese_chars: flag,
  split_by_punct: flag,
  add_prefix_space: flag,
  trim_offsets: flag,
  legacy: flag,
  split_special_tokens: flag,
  src_lang: text,
  added_tokens_decoder: jsonObject,
  additional_special_tokens: anything,
  extra_special_tokens: anything,
  model_specific_special_tokens: jsonObject,
  auto_map: valueType(
    'left out, since it names code for the tokenizer that only Python can run',
    (value) => (isRecord(value) && !value.AutoTokenizer ? value : undefined),
  ),
  separate_vocabs: only(false),
  fix_mistral_regex: only(false),
}

const tokenSchema = {
  content: text,
  single_word: flag,
  lstrip: flag,
  rstrip: flag,
  normalized: flag,
  special: flag,
}

const endOfText = { eos_token: '<|endoftext|>', unk_token: '<|endoftext|>' }

/** What the classes of generators' tokenizers give where the files say nothing. */
const classTokens: Readonly<Record<string, object>> = {
  GPT2: { ...endOfText, bos_token: '<|endoftext|>' },
  GPTNeoX: { ...endOfText, bos_token: '<|endoftext|>', pad_token: '<|padding|>' },
  Qwen2: { ...endOfText, pad_token: '<|endoftext|>' },
  Llama: { bos_token: '<s>', eos_token: '</s>', unk_token: '<unk>' },
  Gemma: { bos_token: '<bos>', eos_token: '<eos>', unk_token: '<unk>', pad_token: '<pad>' },
  T5: { eos_token: '</s>', unk_token: '<unk>', pad_token: '<pad>' },
}

export type AddedToken = Required<Fields<typeof tokenSchema>>

export type TokenizerOptions = Fields<typeof configSchema>
export type TokenizerConfig = ReturnType<typeof readTokenizerConfig>

export function readTokenizerConfig(modelDir: string) {
  const content = readJson(modelDir, configFile) ?? {}
  const namesToken = (key: string): boolean => /(?<!^add_[be]os)_token$/.test(key)
  const stated = isRecord(content) ? Object.entries(content) : undefined
  const others = stated && Object.fromEntries(stated.filter(([key]) => !namesToken(key)))
  const options: TokenizerOptions = readFields(configFile, others ?? content, {
    ...inertKeys,
    ...configSchema,
  })

  // transformers reads the two older files only where the config lists no added tokens.
  const older = (name: string): Record<string, unknown> =>
    (options.added_tokens_decoder ? undefined : jsonObject.parse(readJson(modelDir, name))) ?? {}
  const named = { ...Object.fromEntries(stated ?? []), ...older('special_tokens_map.json') }
  const special = (token: unknown): AddedToken => addedToken(configFile, token, true)
  const namedTokens = [
    ...Object.entries(named).flatMap(([key, token]) => (namesToken(key) ? [token] : [])),
    ...[named.additional_special_tokens, named.extra_special_tokens].flatMap(valuesOf),
    ...valuesOf(named.model_specific_special_tokens),
  ]
    .filter((token) => isRecord(token) || (typeof token === 'string' && token !== ''))
    .map(special)
  const olderTokens = Object.entries(older('added_tokens.json'))
    .sort(([, one], [, other]) => Number(one) - Number(other))
    .map(([name]) => namedTokens.find((it) => it.content === name) ?? addedToken(configFile, name))
  const byName = Object.entries({
    ...classTokens[options.tokenizer_class?.replace(/Tokenizer(Fast)?$/, '') ?? ''],
    ...Object.fromEntries(Object.entries(named).filter(([key]) => namesToken(key))),
    ...jsonObject.parse(named.model_specific_special_tokens),
    ...jsonObject.parse(named.extra_special_tokens),
  }).filter(([, token]) => isRecord(token) || typeof token === 'string')
  return {
    options,
    /** Without them, a model reads both texts of a pair as type 0. */
    givesTypes:
      options.model_input_names?.includes('token_type_ids') ??
      !/^(PreTrainedTokenizer|TokenizersBackend|DistilBert)/.test(options.tokenizer_class ?? ''),
    /** `eos_token` and its like, as transformers' `special_tokens_map` has them. */
    tokensByName: Object.fromEntries(byName.map(([key, token]) => [key, special(token).content])),
    /** These override the added tokens of tokenizer.json. */
    addedTokens: valuesOf(options.added_tokens_decoder).map((it) => addedToken(configFile, it)),
    /** These are added unless tokenizer.json has them. */
    namedTokens: [...olderTokens, ...namedTokens],
    /** The token of a role such as `pad_token`, if the files name one. */
    tokenFor: (role: string) => (named[role] ? special(named[role]).content : undefined),
  }
}

function valuesOf(listOrMap: unknown): unknown[] {
  return typeof listOrMap === 'object' && listOrMap !== null ? Object.values(listOrMap) : []
}

/** With the defaults of Python's `AddedToken`. */
export function addedToken(source: string, given: unknown, isSpecial?: true): AddedToken {
  const token = typeof given === 'string' ? { content: given } : given
  const { content, ...flags } = pickFields(`A token in ${source}`, token, tokenSchema)
  if (content === undefined) throw new Error(`A token in ${source} has no content.`)
  const special = isSpecial ?? flags.special ?? false
  const edges = { single_word: false, lstrip: false, rstrip: false }
  return { content, ...edges, normalized: !special, ...flags, special }
}
