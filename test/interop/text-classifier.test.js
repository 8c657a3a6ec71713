import { join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { serve } from '../support/cli.js'
import { runReference } from './support/python.js'

t.test("DistilBERT's sentiments match transformers' pipeline", async (t) => {
  const { folder, expected } = await runReference(t, 'text_classifier.py')
  const server = await serve(t, [join(folder, 'sentiment')])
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
