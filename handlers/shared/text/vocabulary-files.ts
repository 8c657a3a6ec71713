// What tokenizer.json would hold, for a model that was saved before that file existed.
import { text } from '../../../src/base/core/values.js'
import { pickJsonFields, readJson, readText } from '../model-files.js'
import type { TokenizerConfig } from './tokenizer-config.js'

const bertTokens = { cls: '[CLS]', sep: '[SEP]', unk: '[UNK]', pad: '[PAD]', mask: '[MASK]' }
const robertaTokens = { cls: '<s>', sep: '</s>', unk: '<unk>', pad: '<pad>', mask: '<mask>' }

/** By the tokenizer's class, or with none named, by the model's type. */
const kinds = [
  { name: /^(distilbert|bert|electra)$/, read: readWordPiece, tokens: bertTokens },
  { name: /^mpnet$/, read: readWordPiece, tokens: { ...robertaTokens, unk: '[UNK]' } },
  { name: /^(roberta|bart)$/, read: readBytePairs, tokens: robertaTokens },
]

/** Undefined if the files are not there, or are for a class that is not known here. */
export function readVocabularyFiles(modelDir: string, config: TokenizerConfig): object | undefined {
  const { tokenizer_class, model_type } = pickJsonFields(modelDir, 'config.json', {
    tokenizer_class: text,
    model_type: text,
  })
  const className = config.options.tokenizer_class ?? tokenizer_class
  const name = className?.replace(/Tokenizer(Fast)?$/, '').toLowerCase() ?? model_type ?? ''
  const kind = kinds.find((it) => it.name.test(name))
  if (kind === undefined) return undefined
  const token = (role: keyof typeof bertTokens): string =>
    config.tokenFor(`${role}_token`) ?? kind.tokens[role]
  const parts = kind.read(modelDir, token('unk'))
  if (parts === undefined) return undefined
  const withId = (content: string): [string, number] => {
    const id = parts.model.vocab[content]
    if (id === undefined) throw new Error(`The tokenizer's vocabulary has no ${content}.`)
    return [content, id]
  }
  const isBert = kind.tokens === bertTokens
  const special = (['pad', 'unk', 'cls', 'sep', 'mask'] as const)
    .filter((role) => Object.hasOwn(parts.model.vocab, token(role)))
    .map((role) => ({
      content: token(role),
      special: true,
      lstrip: name === 'mpnet' && role === 'mask',
    }))
  return {
    ...parts,
    added_tokens: special,
    post_processor: {
      type: isBert ? 'BertProcessing' : 'RobertaProcessing',
      sep: withId(token('sep')),
      cls: withId(token('cls')),
      ...(!isBert && {
        trim_offsets: true,
        add_prefix_space: config.options.add_prefix_space ?? false,
      }),
    },
  }
}

function linesOf(content: string): string[] {
  return content.split(/\r\n?|\n/).map((line) => line.replace(/[ \t]+$/, ''))
}

function readWordPiece(modelDir: string, unk_token: string) {
  const content = readText(modelDir, 'vocab.txt')
  if (content === undefined) return undefined
  const vocab = Object.fromEntries(
    linesOf(content).flatMap((token, id) => (token ? [[token, id]] : [])),
  )
  return {
    normalizer: { type: 'BertNormalizer' },
    pre_tokenizer: { type: 'BertPreTokenizer' },
    model: { type: 'WordPiece', vocab, unk_token, continuing_subword_prefix: '##' },
    decoder: { type: 'WordPiece', prefix: '##', cleanup: true },
  }
}

function readBytePairs(modelDir: string) {
  const vocab = readJson(modelDir, 'vocab.json') as Record<string, number> | undefined
  const content = readText(modelDir, 'merges.txt')
  if (vocab === undefined || content === undefined) return undefined
  const merges = linesOf(content).filter((line) => line !== '' && !line.startsWith('#version'))
  return {
    pre_tokenizer: { type: 'ByteLevel', add_prefix_space: false },
    model: { type: 'BPE', vocab, merges },
    decoder: { type: 'ByteLevel' },
  }
}
