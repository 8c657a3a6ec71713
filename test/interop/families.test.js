// The graphs that are built from safetensors, against transformers on small models with random weights.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { call, serve } from '../support/cli.js'
import { tempFolder } from '../support/files.js'
import { runReference } from './support/python.js'

const { folder, expected } = await runReference(t, 'families.py')
const names = Object.keys(expected)
const server = await serve(t, ['--model-store', folder, '--dt', '--enable-model-api'], {
  env: { HF_HOME: tempFolder(t), PATH: '' },
})
for (const name of names) {
  const query = `url=${name}&handler=tensor&initial_workers=1`
  const { status, text } = await server.manage('POST', `/models?${query}`)
  if (status !== 200) throw new Error(`${name}: ${text}`)
}

/** Takes and gives `{ shape, data }` by name. A cache that is not given is empty. */
async function infer(name, given) {
  const url = `${server.inference}/v2/models/${name}`
  const [rows] = Object.values(given)[0].shape
  const inputs = (await call(url)).body.inputs.map(({ name, datatype, shape }) => ({
    name,
    datatype,
    ...(given[name] ?? { shape: [rows, shape[1], 0, shape[3]], data: [] }),
  }))
  const { body, text } = await call(`${url}/infer`, { method: 'POST', body: { inputs } })
  if (!body.outputs) throw new Error(text)
  return Object.fromEntries(body.outputs.map(({ name, shape, data }) => [name, { shape, data }]))
}

/** Without the values of padding, which nothing reads. */
function ofTokens({ shape, data }, mask) {
  if (mask?.shape[1] !== shape[1]) return data
  return data.filter((_, at) => mask.data[Math.floor((at * mask.data.length) / data.length)])
}

t.test("each family, head and config option gives transformers' outputs", async (t) => {
  t.ok(existsSync(join(folder, 'bert-float16-sharded/model.safetensors.index.json')))
  let worst = 0
  for (const [name, { inputs, outputs }] of Object.entries(expected)) {
    const found = await infer(name, inputs)
    for (const [output, wanted] of Object.entries(outputs)) {
      t.strictSame(found[output].shape, wanted.shape, `${name}: the shape of ${output}`)
      const [ours, theirs] = [found[output], wanted].map((it) =>
        ofTokens(it, inputs.attention_mask),
      )
      const difference = largestDifference(ours, theirs)
      t.ok(difference < 1e-4, `${name}: ${output}`, { difference })
      worst = Math.max(worst, difference)
    }
  }
  t.comment(`The largest difference in ${names.length} models is ${worst}`)
})

const generates = (name) =>
  /^(llama|mistral|qwen|smollm)/.test(name) && 'logits' in expected[name].outputs

t.test('a decoder gives the same logits from its cache', async (t) => {
  for (const name of names.filter(generates)) {
    const { inputs, outputs } = expected[name]
    const [[, length, classes], ids] = [outputs.logits.shape, inputs.input_ids.data]
    let cache = {}
    for (const [start, end] of [
      [0, 7],
      [7, 10],
      [10, 11],
      [11, length],
    ]) {
      const { logits, ...present } = await infer(name, {
        input_ids: { shape: [1, end - start], data: ids.slice(start, end) },
        attention_mask: { shape: [1, end], data: new Array(end).fill(1) },
        ...cache,
      })
      const renamed = ([key, value]) => [key.replace('present', 'past_key_values'), value]
      cache = Object.fromEntries(Object.entries(present).map(renamed))
      const wanted = outputs.logits.data.slice(start * classes, end * classes)
      t.ok(largestDifference(logits.data, wanted) < 1e-4, `${name}: tokens ${start} to ${end}`)
    }
  }
})

t.test('each graph shows that it keeps the rows of a batch apart', async (t) => {
  for (const name of names.filter((it) => !/^(llama|mistral|qwen|smollm)/.test(it))) {
    const { batching } = await server.describe(name)
    t.equal(batching.joined, true, name, { batching })
  }
})
