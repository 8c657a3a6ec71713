// tokenizer.json, changed by the options beside it as transformers changes it.
import { isRecord } from '../../../src/base/core/collections.js'
import { text } from '../../../src/base/core/values.js'
import { pickJsonFields, readJson } from '../model-files.js'
import {
  type AddedToken,
  addedToken,
  type TokenizerConfig,
  type TokenizerOptions,
} from './tokenizer-config.js'
import { readVocabularyFiles } from './vocabulary-files.js'

/** A normalizer, pre-tokenizer, post-processor or decoder, or a sequence of them. */
type Step = Record<string, unknown>

export interface TokenizerJson extends Step {
  model: Step
  added_tokens: (AddedToken & { id: number })[]
}

/** With these classes transformers uses tokenizer.json as it is. */
const plainClass = /^(PreTrainedTokenizer(Fast)?|TokenizersBackend)$/

/** The library's own, which it does not take for a file. */
const byteLevelDefaults = { add_prefix_space: true, trim_offsets: true }

export function readTokenizerJson(modelDir: string, config: TokenizerConfig): TokenizerJson {
  const file = readJson(modelDir, 'tokenizer.json') ?? readVocabularyFiles(modelDir, config)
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
    applyOffsetOptions(definition, options)
    checkAgreement(definition, config)
  }
  return definition
}

export function stepsIn(step: unknown): Step[] {
  if (!isRecord(step)) return []
  if (step.type !== 'Sequence') return [step]
  return Object.values(step).filter(Array.isArray).flat().flatMap(stepsIn)
}

function addedTokens(
  file: Step,
  model: Step,
  config: TokenizerConfig,
): TokenizerJson['added_tokens'] {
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
function applyCasing(step: Step, options: TokenizerOptions): void {
  const base = options.tokenizer_class === undefined ? { ...step } : {}
  step.clean_text ??= true
  step.lowercase = options.do_lower_case ?? base.lowercase ?? true
  step.strip_accents = options.strip_accents ?? base.strip_accents ?? null
  step.handle_chinese_chars = options.tokenize_chinese_chars ?? base.handle_chinese_chars ?? true
}

function applyPrefixSpace(
  definition: TokenizerJson,
  { tokenizer_class: name = '', add_prefix_space: adds, legacy }: TokenizerOptions,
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

/** They decide whether a token's offsets include the space before it. */
function applyOffsetOptions({ post_processor }: TokenizerJson, options: TokenizerOptions): void {
  for (const step of stepsIn(post_processor)) {
    if (step.type !== 'RobertaProcessing') continue
    step.add_prefix_space = options.add_prefix_space ?? step.add_prefix_space
    step.trim_offsets = options.trim_offsets ?? step.trim_offsets
  }
}

/** These options are built into tokenizer.json when it is saved, and cannot be changed afterwards. */
function checkAgreement(definition: TokenizerJson, { options, tokenFor }: TokenizerConfig): void {
  const { do_lower_case, keep_accents, split_by_punct, src_lang } = options
  const has = (part: string, type: string): boolean =>
    stepsIn(definition[part]).some((step) => step.type === type)
  const postProcessor = JSON.stringify(definition.post_processor ?? null)
  const agreements = {
    src_lang: src_lang === undefined || postProcessor.includes(src_lang),
    ...(/^(Bert|DistilBert|Electra|MPNet|Roberta)Tok/.test(options.tokenizer_class ?? '') && {
      cls_token: postProcessor.includes(tokenFor('cls_token') ?? ''),
      sep_token: postProcessor.includes(tokenFor('sep_token') ?? ''),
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
