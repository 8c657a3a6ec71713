import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import t from 'tap'
import { labelsOf } from '../handlers/support/serve-models.js'
import { oneWorker, serve } from '../support/cli.js'
import { runReference } from './support/python.js'

/** Each source's name in `expected.json`, its path, and the name that it is served as. */
const sources = [
  ['timm', 'timm', 'timm'],
  ['torchserve', 'torchserve/resnet.onnx', 'resnet'],
]

t.test('ResNet-18 gives the classes and probabilities that PyTorch gives', async (t) => {
  const { folder, expected } = await runReference(t, 'image_classifier.py')
  for (const [transform, source, name] of sources) {
    await t.test(`with the ${transform} transform`, async (t) => {
      const server = await serve(t, [
        join(folder, source),
        '--handler',
        'image_classifier',
        ...oneWorker,
      ])
      t.equal((await server.describe(name)).batching.joined, true)
      const differences = await Promise.all(
        Object.entries(expected[transform]).map(async ([file, probabilities]) => {
          const response = await server.predict(
            name,
            readFileSync(join(folder, 'photographs', file)),
          )
          const classes = labelsOf(response).map(Number)
          t.match(
            classes,
            { length: 5, 0: probabilities.indexOf(Math.max(...probabilities)) },
            file,
          )
          return Math.max(
            ...classes.map((index) => Math.abs(response.body[index] - probabilities[index])),
          )
        }),
      )
      const largest = Math.max(...differences)
      t.comment(`the largest probability difference in ${differences.length} images is ${largest}`)
      t.ok(largest < 1e-4, 'probabilities agree')
    })
  }
})
