// What tokenizer_config.json and the older files beside it say. The Rust library reads none of them.
import { isRecord } from '../../../src/base/core/records.js'
import {
  anything,
  type Fields,
  flag,
  ignored,
  kind,
  number,
  numberKind,
  oneOf,
  only,
  parsed,
  pickFields,
  readFields,
  text,
} from '../../../src/base/formats/fields.js'
import { pickJsonFields, readJson } from '../model-files.js'

const configFile = 'tokenizer_config.json'

const map = kind('a map', (value) => (isRecord(value) ? value : undefined))

/** Each is about padding, decoding, offsets or saving, or is one that transformers passes over too. */
const inertKeys = `add_bos_token add_eos_token backend chat_template clean_up_tokenization_spaces
  do_basic_tokenize errors full_tokenizer_file init_inputs is_local language_codes legacy_behaviour
  local_files_only max_length merges_file model_input_names name_or_path never_split
  pad_to_multiple_of pad_token_type_id padding padding_side processor_class response_schema
  response_template sp_model_kwargs spaces_between_special_tokens special_tokens_map_file stride
  tokenizer_file trim_offsets truncation truncation_strategy use_default_system_prompt use_fast
  from_slow vocab_file vocab_size vocab_type extra_ids remove_space normalization tgt_lang
  wordpieces_prefix clean_text lowercase add_special_tokens trust_remote_code return_tensors
  return_token_type_ids do_lowercase device_map torch_dtype revision cache_dir
  return_attention_mask return_offsets_mapping return_special_tokens_mask pad_to_max_length verbose
  decode_with_prefix_space source_lang target_lang source_spm target_spm spm_file added_tokens_file
  unk_id bos_token_id eos_token_id pad_token_id offset mask_token_sent num_madeup_words
  max_model_input_sizes model_type tokenizer_type transformers_version tool_parser_type subfolder
  from_tf from_pt force_download low_cpu_mem_usage dtype attn_implementation _commit_hash _from_auto`.split(
  /\s+/,
)

const configSchema = {
  tokenizer_class: text,
  model_max_length: numberKind('a number', (it) => !Number.isNaN(it)),
  max_len: number,
  truncation_side: oneOf('left', 'right'),
  do_lower_case: flag,
  strip_accents: flag,
  keep_accents: flag,
  tokenize_chinese_chars: flag,
  split_by_punct: flag,
  add_prefix_space: flag,
  legacy: flag,
  split_special_tokens: flag,
  src_lang: text,
  added_tokens_decoder: map,
  additional_special_tokens: anything,
  extra_special_tokens: anything,
  model_specific_special_tokens: map,
  auto_map: kind(
    'left out, since it names code for the tokenizer that only Python can run',
    (value) => (isRecord(value) && !value.AutoTokenizer ? value : undefined),
  ),
  separate_vocabs: only(false),
  fix_mistral_regex: only(false),
}

const wholeSchema = {
  ...Object.fromEntries(inertKeys.map((key) => [key, ignored])),
  ...configSchema,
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

type Options = Fields<typeof configSchema>
export type TokenizerConfig = ReturnType<typeof readTokenizerConfig>

export function readTokenizerConfig(modelDir: string) {
  const content = readJson(modelDir, configFile) ?? {}
  const namesToken = (key: string): boolean => /(?<!^add_[be]os)_token$/.test(key)
  const stated = isRecord(content) ? Object.entries(content) : undefined
  const others = stated && Object.fromEntries(stated.filter(([key]) => !namesToken(key)))
  const options: Options = readFields(configFile, others ?? content, wholeSchema)

  // transformers reads the two older files only where the config lists no added tokens.
  const older = (name: string): Record<string, unknown> =>
    (options.added_tokens_decoder ? undefined : parsed(map, readJson(modelDir, name))) ?? {}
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
    ...parsed(map, named.model_specific_special_tokens),
    ...parsed(map, named.extra_special_tokens),
  }).filter(([, token]) => isRecord(token) || typeof token === 'string')
  return {
    options,
    /** `eos_token` and its like, as transformers' `special_tokens_map` has them. */
    tokensByName: Object.fromEntries(byName.map(([key, token]) => [key, special(token).content])),
    /** These outrank the added tokens of tokenizer.json. */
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
function addedToken(source: string, given: unknown, isSpecial?: true): AddedToken {
  const token = typeof given === 'string' ? { content: given } : given
  const { content, ...flags } = pickFields(`A token in ${source}`, token, tokenSchema)
  if (content === undefined) throw new Error(`A token in ${source} has no content.`)
  const special = isSpecial ?? flags.special ?? false
  const edges = { single_word: false, lstrip: false, rstrip: false }
  return { content, ...edges, normalized: !special, ...flags, special }
}

// tokenizer.json, changed by the options beside it as transformers changes it.

/** A normalizer, pre-tokenizer, post-processor or decoder, or a sequence of them. */
type Step = Record<string, unknown>

export interface Definition extends Step {
  model: Step
  added_tokens: (AddedToken & { id: number })[]
}

/** With these classes transformers uses tokenizer.json as it is. */
const plainClass = /^(PreTrainedTokenizer(Fast)?|TokenizersBackend)$/

/** The library's own, which it does not take for a file. */
const byteLevelDefaults = { add_prefix_space: true, trim_offsets: true }

export function readDefinition(modelDir: string, config: TokenizerConfig): Definition {
  const file = readJson(modelDir, 'tokenizer.json')
  if (file === undefined) {
    throw new Error(
      "The model has no tokenizer.json. Add the one that the tokenizer's save_pretrained() writes, with --extra-files or in the archive.",
    )
  }
  if (!isRecord(file) || !isRecord(file.model)) {
    throw new Error('tokenizer.json cannot be used: it has no "model".')
  }
  const { options } = config
  // Dropout is for training, and would make the ids random.
  const model = { max_input_chars_per_word: 100, ...file.model, dropout: null }
  const definition = { ...file, model, added_tokens: addedTokens(file, file.model, config) }
  for (const step of [file.pre_tokenizer, file.post_processor, file.decoder].flatMap(stepsIn)) {
    if (step.type === 'ByteLevel') Object.assign(step, { ...byteLevelDefaults, ...step })
  }
  const isPlain = plainClass.test(options.tokenizer_class ?? '')
  for (const step of stepsIn(file.normalizer)) {
    if (step.type === 'BertNormalizer') applyCasing(step, isPlain ? {} : options)
  }
  if (!isPlain) {
    applyPrefixSpace(definition, options, modelDir)
    checkAgreement(definition, config)
  }
  return definition
}

export function stepsIn(step: unknown): Step[] {
  if (!isRecord(step)) return []
  if (step.type !== 'Sequence') return [step]
  return Object.values(step).filter(Array.isArray).flat().flatMap(stepsIn)
}

function addedTokens(file: Step, model: Step, config: TokenizerConfig): Definition['added_tokens'] {
  const tokens = new Map<string, AddedToken & { id: number }>()
  // The library numbers them itself, and only warns where the file differs.
  const put = (token: AddedToken, id = tokens.get(token.content)?.id ?? 0): unknown =>
    tokens.set(token.content, { ...token, id })
  for (const given of Array.isArray(file.added_tokens) ? file.added_tokens : []) {
    put(addedToken('tokenizer.json', given), isRecord(given) ? Number(given.id ?? 0) : 0)
  }
  for (const token of config.addedTokens) put(token)
  for (const token of config.namedTokens) if (!tokens.has(token.content)) put(token)
  if (!config.options.split_special_tokens) return [...tokens.values()]

  // One outside the vocabulary stays under a name that no text has, so that later ids do not shift.
  const { vocab = {} } = model as { vocab?: object }
  const pieces = new Set(Array.isArray(vocab) ? vocab.map(([it]) => it) : Object.keys(vocab))
  return [...tokens.values()]
    .filter(({ special, content }) => !special || !pieces.has(content))
    .map((it) => (it.special ? { ...it, content: `\uffff${it.content}` } : it))
}

/** A class that is named brings its own defaults. */
function applyCasing(step: Step, options: Options): void {
  const base = options.tokenizer_class === undefined ? { ...step } : {}
  step.clean_text ??= true
  step.lowercase = options.do_lower_case ?? base.lowercase ?? true
  step.strip_accents = options.strip_accents ?? base.strip_accents ?? null
  step.handle_chinese_chars = options.tokenize_chinese_chars ?? base.handle_chinese_chars ?? true
}

function applyPrefixSpace(
  definition: Definition,
  { tokenizer_class: name = '', add_prefix_space: adds, legacy }: Options,
  modelDir: string,
): void {
  const steps = stepsIn(definition.pre_tokenizer)
  const { model_type = 'llama' } = pickJsonFields(modelDir, 'config.json', { model_type: text })
  if (/^LlamaTokenizer/.test(name)) {
    if (model_type !== 'llama' || steps.some(({ type }) => type === 'ByteLevel')) return
    const prepend_scheme = adds === false ? 'never' : legacy ? 'always' : 'first'
    definition.normalizer = null
    definition.pre_tokenizer = { type: 'Metaspace', replacement: '▁', prepend_scheme, split: false }
    return
  }
  if (adds === undefined || /^M?T5Tokenizer/.test(name)) return
  for (const step of steps) {
    if (step.type === 'ByteLevel') step.add_prefix_space = adds
    if (step.type !== 'Metaspace') continue
    delete step.add_prefix_space
    if (!adds || step.prepend_scheme !== 'first') step.prepend_scheme = adds ? 'always' : 'never'
  }
}

/** These options are built into tokenizer.json when it is saved, and cannot be changed afterwards. */
function checkAgreement(definition: Definition, { options, tokenFor }: TokenizerConfig): void {
  const { do_lower_case, keep_accents, split_by_punct, src_lang } = options
  const has = (part: string, type: string): boolean =>
    stepsIn(definition[part]).some((step) => step.type === type)
  const framing = JSON.stringify(definition.post_processor ?? null)
  const agreements = {
    src_lang: src_lang === undefined || framing.includes(src_lang),
    ...(/^(Bert|DistilBert|Electra|MPNet|Roberta)Tok/.test(options.tokenizer_class ?? '') && {
      cls_token: framing.includes(tokenFor('cls_token') ?? ''),
      sep_token: framing.includes(tokenFor('sep_token') ?? ''),
    }),
    ...(/^(Albert|DebertaV2|FNet|RemBert|XLNet)Tok/.test(options.tokenizer_class ?? '') && {
      do_lower_case: do_lower_case !== !has('normalizer', 'Lowercase'),
      keep_accents: keep_accents !== has('normalizer', 'StripAccents'),
      split_by_punct: split_by_punct !== !has('pre_tokenizer', 'Punctuation'),
    }),
  }
  const [key] = Object.entries(agreements).find(([, agrees]) => !agrees) ?? []
  if (key === undefined) return
  throw new Error(
    `tokenizer_config.json and tokenizer.json disagree on ${key}. Load the tokenizer in transformers and save it again with save_pretrained().`,
  )
}
