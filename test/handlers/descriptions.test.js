import t from 'tap'
import { encodeModel, floats, integers } from '../../dist/src/artifacts/onnx/encode.js'
import { builtInHandlers } from '../../dist/src/base/system/built-in-handlers.js'
import { fixtureFiles } from '../runtime/generation/support.js'
import { serve } from '../support/cli.js'
import { modelFolder } from '../support/files.js'
import { identity } from '../support/graphs.js'
import { channelMeans } from './support/image-models.js'
import { whisperFiles } from './support/speech-models.js'
import { countsOf, tokenizerFiles, toyModel } from './support/text-models.js'
import { reader, tagger } from './support/token-models.js'

const image = ['image', 'float32', ['N', 3, 2, 2]]

/** A small model for each built-in handler. */
const models = {
  cross_encoder: {
    onnx: toyModel(['logits'], { sentiment: [countsOf('bad')] }),
    files: tokenizerFiles,
  },
  image_classifier: { onnx: channelMeans },
  image_embedding: { onnx: channelMeans, yaml: 'handler: {output: logits}' },
  image_segmenter: {
    onnx: encodeModel({
      inputs: [image],
      outputs: [['out', 'float32']],
      nodes: [['Identity', ['image'], ['out']]],
    }),
  },
  object_detector: {
    onnx: encodeModel({
      inputs: [image],
      outputs: [
        ['boxes', 'float32', [1, 4]],
        ['labels', 'int64', [1]],
        ['scores', 'float32', [1]],
      ],
      nodes: [
        ['Identity', ['box'], ['boxes']],
        ['Identity', ['label'], ['labels']],
        ['Identity', ['score'], ['scores']],
      ],
      weights: {
        box: floats([1, 4], [0, 0, 1, 1]),
        label: integers([1], [1]),
        score: floats([1], [1]),
      },
    }),
  },
  question_answering: reader(),
  tensor: { onnx: identity('float32') },
  text_classifier: { onnx: toyModel(['logits']), files: tokenizerFiles },
  text_embedding: { onnx: toyModel(['counts']), files: tokenizerFiles },
  text_generation: { files: fixtureFiles('gpt2') },
  token_classifier: tagger(),
  transcription: { files: whisperFiles() },
  // Its random weights never end a reply.
  translation: { files: fixtureFiles('t5'), yaml: 'handler: {truncate: true}' },
}
const folders = Object.entries(models).map(([handler, { yaml = '', ...model }]) =>
  modelFolder(handler, { handler, yaml: `minWorkers: 1\nmaxWorkers: 1\n${yaml}`, ...model }),
)
const server = await serve(t, Object.keys(models), { files: Object.assign({}, ...folders) })

const areNumbers = (values) => values.length > 0 && values.every(Number.isFinite)
const hasOutput = {
  tensors: (body) => typeof body.outputs === 'object',
  classes: (body) => !Array.isArray(body) && areNumbers(Object.values(body)),
  embedding: areNumbers,
  score: (body) => areNumbers([body].flat()),
  'generated-text': (body) => typeof (body.text ?? body) === 'string',
  json: (body) => typeof body === 'object',
}

t.test('each description holds for its handler', async (t) => {
  const names = builtInHandlers.map(({ name }) => name)
  t.strictSame(names, Object.keys(models).sort(), 'each has a model here')
  for (const { name, input, output, sample, textPairs, splitsLists } of builtInHandlers) {
    t.equal(sample === undefined, input === 'tensors', `${name} has a sample, or its graph does`)
    const { body, contentType = 'application/x-www-form-urlencoded' } = sample ?? {
      body: '{"inputs": [[1]]}',
    }
    const response = await server.predict(name, body, { headers: { 'content-type': contentType } })
    t.equal(response.status, 200, `${name} accepts its sample`)
    t.ok(hasOutput[output](response.body), `${name} gives ${output}`, { text: response.text })
    if (textPairs) {
      const { status } = await server.predict(name, { text: 'good', text_pair: 'film' })
      t.equal(status, 200, `${name} takes a pair`)
    }
    if (splitsLists) {
      const [list, ...items] = await Promise.all(
        [['good', 'film'], 'good', 'film'].map(async (it) => (await server.predict(name, it)).body),
      )
      t.strictSame(list, items, `${name} gives a list what it gives its items`)
    }
  }
})

t.test('no two handlers serve one task or one route', async (t) => {
  const claims = builtInHandlers.flatMap(({ tasks, openAiRoute = [] }) => tasks.concat(openAiRoute))
  t.strictSame(claims, [...new Set(claims)])
})
