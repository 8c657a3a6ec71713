import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { bytesField, fieldsOf, graph, model } from '../../../dist/src/artifacts/onnx/graph-edit.js'
import { readPatched } from '../../../dist/src/runtime/generation/graph-patch.js'
import { tempFolder } from '../../support/files.js'
import { isLongRun, someOf } from '../../support/search.js'
import { expected, generator, serveStore } from './support.js'

const models = {
  gpt2: { fixture: 'gpt2', padding: 'masked' },
  llama: { fixture: 'llama', padding: 'masked' },
  'llama-gqa': { fixture: 'llama-gqa', padding: 'grouped' },
  t5: { fixture: 't5', padding: 'exact' },
  ...(isLongRun && {
    'gpt2-fp16': { fixture: 'gpt2-fp16', padding: 'masked' },
    'gpt2-no-positions': { fixture: 'gpt2-no-positions', padding: 'exact' },
    't5-unmerged': {
      fixture: 't5',
      padding: 'exact',
      files: { 'decoder_model_merged.onnx': undefined },
    },
  }),
}
const yaml = 'minWorkers: 1\nhandler:\n  prefill_tokens: 16\n  max_output_tokens: 24\n'
const folders = Object.entries(models).map(([name, { fixture, files }]) =>
  generator(name, fixture, { yaml, files }),
)
const apart = ['gpt2', 'llama'].map((name) =>
  generator(`${name}-apart`, name, { yaml: `${yaml}joinRequests: never\n` }),
)
const server = await serveStore(t, Object.assign({}, ...folders, ...apart))

const ask = (name, { prompt, messages }, more) =>
  server.predict(name, { prompt, messages, ...more })
const wanted = ({ text, promptIds, ids }) => [text, promptIds.length, ids.length]
const got = ({ body }) => [body.text, body.usage?.prompt_tokens, body.usage?.completion_tokens]

for (const [name, { fixture, padding }] of Object.entries(models)) {
  const cases = someOf(expected[fixture])

  t.test(`${name} writes what transformers writes`, async (t) => {
    t.equal((await server.describe(name)).handlerSettings.padding, padding)
    for (const it of cases) t.strictSame(got(await ask(name, it)), wanted(it), 'alone')

    const crowd = [...cases, ...cases.toReversed(), ...cases]
    const responses = await Promise.all(crowd.map((it) => ask(name, it)))
    t.strictSame(responses.map(got), crowd.map(wanted), 'beside prompts of other lengths')
    t.ok(
      responses.some(({ batchSize }) => batchSize > 1),
      'which did run together',
    )
  })
}

for (const [name, { fixture }] of someOf(Object.entries(models))) {
  const cases = someOf(expected[fixture])

  t.test(`${name} gives a seed the same text under load`, async (t) => {
    const seeded = (it, seed) => ask(name, it, { seed, temperature: 1.5, top_p: 0.95 })
    const alone = []
    for (const [seed, it] of cases.entries()) alone.push((await seeded(it, seed)).body.text)
    const noise = cases.map((it) => ask(name, it, { temperature: 1, best_of: 3 }))
    const loaded = await Promise.all(cases.map(seeded))
    await Promise.all(noise)
    t.strictSame(
      loaded.map(({ body }) => body.text),
      alone,
    )
    t.not((await seeded(cases[0], 99)).body.text, alone[0], 'and another seed another')
  })
}

t.test('candidates that share their cache write what those with copies write', async (t) => {
  for (const name of ['gpt2', 'llama']) {
    t.equal((await server.describe(name)).handlerSettings.candidates_share_cache, true)
    const longest = expected[name].toSorted((a, b) => b.promptIds.length - a.promptIds.length)[0]
    // The stopping words end candidates at different steps.
    const sampled = { n: 6, seed: 5, temperature: 2, max_tokens: 10, stop: ['e', 'a', '?'] }
    const [shared, copied] = [
      await ask(name, longest, sampled),
      await ask(`${name}-apart`, longest, sampled),
    ]
    t.strictSame(shared.body, copied.body)
    t.ok(new Set(shared.body.choices.map(({ text }) => text)).size > 2)
  }
})

t.test('a padded batch runs up to the end of the context', async (t) => {
  for (const name of ['gpt2', 'llama', 'llama-gqa']) {
    const [first, second] = expected[name]
    const logit_bias = { 292: -100, ...(name !== 'gpt2' && { 294: -100 }) }
    const toTheEnd = (it) => ask(name, it, { max_tokens: 999, logit_bias })
    const responses = await Promise.all([first, second].map(toTheEnd))
    t.match(
      responses,
      Array(2).fill({ body: { finish_reason: 'length', usage: { total_tokens: 128 } } }),
    )
  }
})

t.test('the copy of the cache for each query head is taken out, where there is one', async (t) => {
  const stacksOf = async (name) => {
    const patched = await readPatched(join(import.meta.dirname, 'models', name, 'model.onnx'))
    return new Set(patched.toString('latin1').match(/[\w/.]+\.stack\.shape/g)).size
  }
  t.equal(await stacksOf('llama'), 4, 'keys and values, in two layers')
  t.equal(await stacksOf('gpt2'), 0)
  t.equal(await stacksOf('llama-gqa'), 0)
})

t.test('a patch of any size is added whole', async (t) => {
  const names = Array.from({ length: 500 }, (_, at) => `present.${'x'.repeat(1000)}.${at}`)
  const outputs = names.map((name) => bytesField(graph.output, bytesField(1, name)))
  const file = join(tempFolder(t), 'model.onnx')
  writeFileSync(file, bytesField(model.graph, ...outputs))
  const [, patch] = fieldsOf(await readPatched(file))
  t.equal(fieldsOf(patch.bytes).filter((it) => it.number === graph.output).length, names.length)
})
