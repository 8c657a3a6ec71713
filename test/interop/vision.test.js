import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { largestDifference } from '../handlers/support/serve-models.js'
import { serve } from '../support/cli.js'
import { runReference } from './support/python.js'

const pixelTolerance = 0.1
const scoreTolerance = 1e-3

const { folder, expected } = await runReference(t, 'vision_handlers.py')

/** Sends each model all the photographs at once, and gives each `[actual, wanted]` by model. */
async function responsesOf(t, models, ...flags) {
  const sources = Object.keys(models).map((name) => join(folder, `${name}.onnx`))
  const server = await serve(t, [...sources, ...flags, '--set', 'default_workers_per_model=1'])
  const answers = {}
  for (const [name, byFile] of Object.entries(models)) {
    answers[name] = await Promise.all(
      Object.entries(byFile).map(async ([file, wanted]) => {
        const photograph = readFileSync(join(folder, 'photographs', file))
        const { status, body } = await server.predict(name, photograph)
        t.equal(status, 200, `${name} takes ${file}`, { body })
        return [body, wanted]
      }),
    )
  }
  return { server, answers }
}

t.test("object_detector answers as TorchServe's does", async (t) => {
  const labels = ['--extra-files', join(folder, 'index_to_name.json')]
  const { answers } = await responsesOf(
    t,
    expected.detectors,
    '--handler',
    'object_detector',
    ...labels,
  )
  for (const [name, pairs] of Object.entries(answers)) {
    const [actual, wanted] = [0, 1].map((side) => pairs.map((pair) => pair[side]))
    const keys = (images) => images.map((objects) => objects.map(Object.keys))
    t.strictSame(keys(actual), keys(wanted), `${name} finds the same objects, in the same order`)
    const [pixels, scores] = [0, 1].map((member) => {
      const numbers = (images) => images.flat().flatMap((object) => Object.values(object)[member])
      return largestDifference(numbers(actual), numbers(wanted))
    })
    const objects = wanted.flat().length
    t.comment(`${name}: in ${objects} objects, boxes differ by ${pixels} and scores by ${scores}`)
    t.ok(objects >= 4, 'there is something to compare')
    t.ok(pixels < pixelTolerance, 'boxes agree')
    t.ok(scores < scoreTolerance, 'scores agree')
  }
})

t.test("image_segmenter answers as TorchServe's does", async (t) => {
  const { server, answers } = await responsesOf(
    t,
    expected.segmenters,
    '--handler',
    'image_segmenter',
  )
  t.equal((await server.describe('deeplab')).batching.joined, true)
  for (const [name, pairs] of Object.entries(answers)) {
    const [actual, wanted] = [0, 1].map((side) => pairs.flatMap((pair) => pair[side]))
    const widths = (rows) => rows.map(({ length }) => length).join()
    t.equal(widths(actual), widths(wanted), `${name} gives the same size`)
    const [ours, theirs] = [actual.flat(), wanted.flat()]
    const others = theirs.filter(([index], pixel) => index !== ours[pixel][0]).length
    const largest = largestDifference(...[ours, theirs].map((all) => all.map((pixel) => pixel[1])))
    t.comment(`${name}: ${others} of ${theirs.length} classes differ; probabilities by ${largest}`)
    t.ok(new Set(theirs.map(([index]) => index)).size > 2, 'there is something to compare')
    t.ok(others <= theirs.length / 1000, 'classes agree, but for near ties')
    t.ok(largest < scoreTolerance, 'probabilities agree')
  }
})
