import t from 'tap'
import { serve } from '../support/cli.js'
import { runReference } from './support/python.js'

const name = 'all-MiniLM-L6-v2'
const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0)

t.test("MiniLM's vectors match sentence-transformers", async (t) => {
  const { expected } = await runReference(t, 'embedding.py')
  const texts = expected.map(({ text }) => text)
  const server = await serve(t, [`hf://Xenova/${name}`])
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
