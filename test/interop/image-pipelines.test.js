// Image embeddings, classes and objects, against the pipelines of transformers.
import { readFileSync } from 'node:fs'
import { basename, join } from 'node:path'
import t from 'tap'
import { labelsOf, largestDifference } from '../handlers/support/serve-models.js'
import { oneWorker, serve } from '../support/cli.js'
import { runReference } from './support/python.js'

const { folder, expected } = await runReference(t, 'image_pipelines.py')

/** Serves one model, and gives the `[response, wanted]` of each photograph. */
async function answersOf(t, source, byFile, parameters) {
  const server = await serve(t, [source, ...oneWorker])
  return Promise.all(
    Object.entries(byFile).map(async ([file, wanted]) => {
      const image = readFileSync(join(folder, 'photographs', file))
      const body = parameters ? { inputs: image.toString('base64'), parameters } : image
      const response = await server.predict(basename(source), body)
      t.equal(response.status, 200, file, { text: response.text })
      return [response, wanted]
    }),
  )
}

function checkNumbers(t, name, actual, wanted) {
  const largest = largestDifference(actual, wanted)
  t.comment(`the largest difference in ${wanted.length} ${name} is ${largest}`)
  t.ok(largest < 1e-4, `${name} agree`)
}

function checkObjects(t, answers) {
  const actual = answers.flatMap(([{ body }]) => body)
  const wanted = answers.flatMap(([, objects]) => objects)
  t.ok(wanted.length >= 3, 'there is something to compare')
  const both = (read) => [actual, wanted].map((objects) => objects.flatMap(read))
  t.strictSame(...both(({ label }) => label), 'the same objects, in the same order')
  checkNumbers(t, 'scores', ...both(({ score }) => score))
  // An edge that lies on a whole pixel may be cut either way on another CPU.
  const [ours, theirs] = both(({ box }) => [box.xmin, box.ymin, box.xmax, box.ymax])
  const off = theirs.reduce((sum, edge, index) => sum + Math.abs(edge - ours[index]), 0)
  t.comment(`${theirs.length} edges are off by ${off} pixels in all`)
  t.ok(off <= 1, 'boxes agree', { ours, theirs })
}

t.test("DINOv2's vectors are its pooled ones", async (t) => {
  const answers = await answersOf(t, 'hf://facebook/dinov2-small', expected.vectors)
  const actual = answers.flatMap(([{ body }]) => body)
  const wanted = answers.flatMap(([, [vector]]) => vector)
  checkNumbers(t, 'values', actual, wanted)
})

for (const [repo, byFile] of Object.entries(expected.classes)) {
  t.test(`${repo} gives the same classes`, async (t) => {
    const answers = await answersOf(t, `hf://${repo}`, byFile)
    const wanted = answers.flatMap(([, classes]) => classes)
    t.strictSame(
      answers.flatMap(([response]) => labelsOf(response)),
      wanted.map(({ label }) => label),
    )
    const actual = answers.flatMap(([{ body }]) => Object.values(body))
    const scores = wanted.map(({ score }) => score)
    checkNumbers(t, 'probabilities', actual, scores)
  })
}

t.test('DETR finds the same objects', async (t) => {
  checkObjects(t, await answersOf(t, 'hf://facebook/detr-resnet-50', expected.objects))
})

for (const [name, byFile] of Object.entries(expected.small)) {
  t.test(`a small ${name} model finds the same objects`, async (t) => {
    const { threshold } = expected
    checkObjects(t, await answersOf(t, join(folder, name), byFile, { threshold }))
  })
}
