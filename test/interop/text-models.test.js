// Embeddings, classification and reranking, against transformers and sentence-transformers.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { call, oneWorker, serve } from '../support/cli.js'
import { projectRoot } from '../support/files.js'
import { run } from './support/programs.js'
import { runReferences } from './support/python.js'

const [embedding, classifier, crossEncoder] = await runReferences(t, [
  ['embedding.py'],
  ['text_classifier.py'],
  ['cross_encoder.py'],
])

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0)

t.test("MiniLM's vectors match sentence-transformers", async (t) => {
  const { expected } = embedding
  const name = 'all-MiniLM-L6-v2'
  const texts = expected.map(({ text }) => text)
  const server = await serve(t, [`hf://Xenova/${name}`, ...oneWorker])
  const embed = (inputs) => server.predict(name, { inputs, truncate: true })

  function compare(way, vectors) {
    const cosines = expected.map(({ text, vector }, index) => {
      const [ours, theirs] = [vectors[index], vector].map((each) => Math.hypot(...each))
      const cosine = dot(vectors[index], vector) / (ours * theirs)
      const agrees = cosine >= 0.9999 && Math.abs(ours - theirs) < 1e-4
      t.ok(agrees, `${way}: text ${index}`, { text: text.slice(0, 60), cosine, ours, theirs })
      return cosine
    })
    t.comment(`${way}: the lowest cosine of ${texts.length} is ${Math.min(...cosines)}`)
  }

  const alone = []
  for (const text of texts) alone.push((await embed(text)).body)
  compare('alone', alone)

  const concurrent = await Promise.all(texts.map(embed))
  t.ok(
    concurrent.some(({ batchSize }) => batchSize > 1),
    'concurrent requests were batched',
  )
  compare(
    'concurrent',
    concurrent.map(({ body }) => body),
  )

  compare('as one list', (await embed(texts)).body)
})

t.test("DistilBERT's sentiments match transformers' pipeline", async (t) => {
  const { expected } = classifier
  const source = 'hf://distilbert/distilbert-base-uncased-finetuned-sst-2-english'
  const server = await serve(t, [`sentiment=${source}`, ...oneWorker])
  t.equal((await server.describe('sentiment')).batching.joined, true)
  const classify = async (inputs) =>
    (await server.predict('sentiment', { inputs, truncate: true })).body
  const inputs = expected.map(({ input }) => input)
  const alone = []
  for (const input of inputs) alone.push(await classify(input))

  const wanted = expected.map(({ answer }) => answer)
  for (const [way, responses] of Object.entries({ alone, 'as one list': await classify(inputs) })) {
    t.strictSame(responses.map(Object.keys), wanted.map(Object.keys), `${way}: labels, in order`)
    const largest = largestDifference(
      responses.flatMap(Object.values),
      wanted.flatMap(Object.values),
    )
    t.comment(`${way}: the largest probability difference in ${inputs.length} inputs is ${largest}`)
    t.ok(largest < 1e-4, `${way}: probabilities agree`)
  }
})

const reranker = 'ms-marco-MiniLM-L6-v2'
const rerank = async ({ inference }, body) =>
  (await call(`${inference}/v1/rerank`, { method: 'POST', body })).body.results

t.test("MiniLM's rerank scores match sentence-transformers", async (t) => {
  const server = await serve(t, [`hf://cross-encoder/${reranker}`, ...oneWorker])
  const tolerance = 1e-4
  for (const kind of ['logits', 'scores']) {
    const differences = []
    for (const { query, documents, [kind]: wanted } of crossEncoder.expected) {
      const results = await rerank(server, {
        query,
        documents,
        truncate: true,
        raw_scores: kind === 'logits',
      })
      const label = `${kind} for "${query.slice(0, 15)}"`
      const found = results.map((it) => it.relevance_score)
      const inOurOrder = results.map(({ index }) => wanted[index])
      t.equal(new Set(results.map(({ index }) => index)).size, documents.length, `${label}: all`)
      // Some documents have the same tokens, so the order is compared by the reference's values.
      const bestFirst = wanted.toSorted((a, b) => b - a)
      t.ok(largestDifference(inOurOrder, bestFirst) < tolerance, `${label}: the order`)
      differences.push(largestDifference(found, inOurOrder))
    }
    t.comment(`The largest difference in ${kind} is ${Math.max(...differences)}`)
    t.ok(Math.max(...differences) < tolerance, `${kind} agree`)
  }
})

t.test("the README's workflow runs as it is written", async (t) => {
  const readme = readFileSync(join(projectRoot, 'README.md'), 'utf8')
  const section = readme.split(/^## /m).find((it) => it.startsWith('A workflow'))
  const [spec, handler, commands] = [...section.matchAll(/```\w+\n(.*?)```/gs)].map((it) => it[1])
  const pathOf = (text) => `search/${/^\S+ (.*)/.exec(text)[1]}`
  const files = { [pathOf(spec)]: spec, [pathOf(handler)]: handler }
  const [start, curl, shown] = commands.split('\n')
  const server = await serve(t, start.split(' ').slice(2), { files, env: { PATH: '' } })

  const line = curl.replace('http://127.0.0.1:8080', server.inference)
  const { stdout } = await run('sh', ['-c', line], { env: { no_proxy: '127.0.0.1' } })
  for (const piece of shown.slice(2).split('...').filter(Boolean)) t.match(stdout, piece)

  const documents = Array.from({ length: 100 }, (_, n) => `Invoice ${n} is due on Friday.`)
  documents[37] = 'Berlin is known for its museums.'
  documents[81] = 'About 3.7 million people live in Berlin.'
  const query = 'What is the population of Berlin?'
  const shortlisted = await rerank(server, { model: 'search', query, documents })
  const all = await rerank(server, { model: reranker, query, documents })
  t.equal(shortlisted.length, 20)
  t.match(
    shortlisted,
    [81, 37].map((index) => ({ index, document: { text: documents[index] } })),
  )
  const direct = new Map(all.map((it) => [it.index, it.relevance_score]))
  const agrees = (it) => Math.abs(it.relevance_score - direct.get(it.index)) < 1e-4
  t.ok(shortlisted.every(agrees), "the scores are the cross-encoder's")
})
