import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import t from 'tap'
import { Vocabulary } from '../../dist/handlers/shared/generation/vocabulary.js'
import { Tokenizer } from '../../dist/handlers/shared/text/tokenizer.js'
import { runReference } from './support/python.js'

const { folder, expected } = await runReference(t, 'tokens.py')

for (const [name, cases] of Object.entries(expected)) {
  t.test(
    `${name} gives Python's ids for ${cases.length} awkward texts and cut pairs`,
    async (t) => {
      const tokenizer = new Tokenizer(join(folder, name))
      const wrong = []
      for (const { text, pair, maxLength = Infinity, ...right } of cases) {
        const { ids, typeIds } = await tokenizer.encodeTruncated({ text, pair }, { maxLength })
        const got = right.typeIds ? { ids, typeIds } : { ids }
        if (!isDeepStrictEqual(got, right)) wrong.push({ text, pair, maxLength, got, right })
      }
      t.strictSame(wrong.slice(0, 3), [])
    },
  )
}

for (const name of ['gpt2', 't5', 'smollm2']) {
  t.test(
    `${name} gives those ids as a generator, and plain text has no special token`,
    async (t) => {
      const vocabulary = new Vocabulary(join(folder, name))
      const idsOf = async (text, addSpecialTokens) =>
        (await vocabulary.encodeTruncated({ text }, { maxLength: Infinity, addSpecialTokens })).ids
      const wrong = []
      for (const { text, ids } of expected[name].filter(({ maxLength }) => !maxLength)) {
        if (!isDeepStrictEqual(await idsOf(text, true), ids)) wrong.push(text)
      }
      t.strictSame(wrong.slice(0, 3), [])
      const text = 'a </s>b <extra_id_0> <|endoftext|>'
      const plain = await idsOf(vocabulary.asPlainText(text), false)
      // T5 has no token for "<".
      t.equal(vocabulary.decode(plain), name === 't5' ? text.replaceAll('<', '') : text)
    },
  )
}

t.test('the reported texts have their ids', async (t) => {
  const idsOf = (name, given) => expected[name].find(({ text }) => text === given).ids
  t.strictSame(idsOf('xlm-r', 'Vie\u0323\u0302t'), [0, 582, 45743, 18, 2])
  t.strictSame(idsOf('xlm-r', 'a\u0085b'), [0, 10, 876, 2])
  t.strictSame(idsOf('smollm2', 'add ½ cup'), [2104, 216, 16738, 7118])
  t.strictSame(idsOf('gpt2', 'a \ufeffb'), [64, 27332, 119, 123, 65])
})
