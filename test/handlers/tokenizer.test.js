// The expected tokens are Python's. test/interop/tokens.test.js compares with it on real tokenizers.
import t from 'tap'
import { Tokenizer } from '../../dist/handlers/shared/text/tokenizer.js'
import { tempFolder } from '../support/files.js'

const words = '[UNK] [CLS] [SEP] red Red c ##a ##b a b - a- café caf é'.split(' ')
const bertNormalizer = (lowercase) => ({ type: 'BertNormalizer', lowercase })

function open(t, { added = [], ...parts }, files = {}) {
  const vocab = Object.fromEntries(words.map((word, id) => [word, id]))
  const definition = {
    added_tokens: added.map((token, at) => ({ id: words.length + at, ...token })),
    pre_tokenizer: { type: 'BertPreTokenizer' },
    post_processor: { type: 'BertProcessing', cls: ['[CLS]', 1], sep: ['[SEP]', 2] },
    model: { type: 'WordPiece', unk_token: '[UNK]', continuing_subword_prefix: '##', vocab },
    ...parts,
  }
  return new Tokenizer(tempFolder(t, { 'tokenizer.json': definition, ...files }))
}

async function tokensOf(tokenizer, passage, cut) {
  const { ids } = await tokenizer.encode(passage, { maxLength: 32, truncate: false, ...cut })
  return ids
    .map((id) => tokenizer.tokenOf(id))
    .slice(1, -1)
    .join(' ')
}

const config = (keys) => ({ 'tokenizer_config.json': keys })

t.test('each part of tokenizer.json, and each option beside it, is applied', async (t) => {
  const cased = { normalizer: bertNormalizer(false) }
  const split = {
    type: 'Split',
    pattern: { String: '-' },
    behavior: 'MergedWithPrevious',
    invert: false,
  }
  const zorb = { content: 'Zorb', normalized: true }
  for (const [text, expected, parts, files] of [
    ['red Zorb', 'red zorb', { normalizer: bertNormalizer(true), added: [zorb] }],
    ['cab', 'c ##a ##b', { added: [{ content: 'ab', single_word: true }] }],
    ['Red', 'red', cased, config({ do_lower_case: true })],
    ['Red', 'Red', cased],
    ['Red', 'Red', cased, config({ do_lower_case: true, tokenizer_class: 'TokenizersBackend' })],
    ['Red', 'Red', cased, config({ source_lang: 'en', target_lang: 'de', separate_vocabs: false })],
    [
      'Red',
      'Red',
      cased,
      config({ return_attention_mask: false, auto_map: { AutoProcessor: 'p.P' } }),
    ],
    ['café', 'café', { pre_tokenizer: { type: 'Whitespace' } }],
    ['a-b', 'a- b', { pre_tokenizer: split }],
    ['a<x>', 'a <x>', {}, { 'special_tokens_map.json': { mask_token: '<x>' } }],
    ['a<x>', 'a <x>', {}, { 'added_tokens.json': { '<x>': words.length } }],
    ['a<x>', 'a <x>', {}, config({ added_tokens_decoder: { [words.length]: { content: '<x>' } } })],
  ]) {
    t.equal(await tokensOf(open(t, parts, files), { text }), expected, `${text}: ${expected}`)
  }
})

t.test('an option that cannot be applied is rejected by name', async (t) => {
  for (const [keys, message] of [
    [{ do_lower_cse: true }, /unknown key, "do_lower_cse". Did you mean do_lower_case/],
    [{ auto_map: { AutoTokenizer: ['own.Tokenizer'] } }, /auto_map must be left out/],
    [{ separate_vocabs: true }, /separate_vocabs must be false/],
    [{ tokenizer_class: 'BertTokenizer', cls_token: 'red' }, /disagree on cls_token/],
    [{ src_lang: 'fra_Latn' }, /disagree on src_lang/],
    [{ tokenizer_class: 'AlbertTokenizer', do_lower_case: true }, /disagree on do_lower_case/],
  ]) {
    t.throws(() => open(t, {}, config(keys)), message)
  }
})

t.test('a long text is rejected, or cut as Python cuts it', async (t) => {
  const tokenizer = open(t, {})
  const [a, b] = ['a ', 'b '].map((word) => (count) => word.repeat(count))
  await t.rejects(
    tokensOf(tokenizer, { text: a(42) }),
    /has 44 tokens, and the model's limit is 32/,
  )
  await t.rejects(tokensOf(tokenizer, { text: a(200_000) }), /has at least \d+ tokens/)
  t.equal(await tokensOf(tokenizer, { text: `a${' '.repeat(200_000)}b` }), 'a b')
  const cut = { maxLength: 16, truncate: true }
  for (const [first, second, kept] of [
    [200, 300, [6, 7]],
    [300, 200, [7, 6]],
    [70_001, 70_000, [7, 6]],
    [2, 70_000, [2, 11]],
  ]) {
    const tokens = await tokensOf(tokenizer, { text: a(first), pair: b(second) }, cut)
    t.equal(tokens, `${a(kept[0])}[SEP] ${b(kept[1])}`.trim(), `${first} and ${second}`)
  }
  const left = open(t, { truncation: { direction: 'Left', max_length: 4 } })
  t.equal(await tokensOf(left, { text: a(70_000) + b(13) }, cut), `a ${b(13)}`.trim())
})
