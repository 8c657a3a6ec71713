// The files that the built-in handlers read to make sense of a request.
import { match, ok } from 'node:assert'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import t from 'tap'
import { readLabels } from '../../dist/handlers/shared/classification/labels.js'
import { readProcessorFiles } from '../../dist/handlers/shared/image/processor-files.js'
import { readSentenceModel } from '../../dist/handlers/shared/text/sentence-model.js'
import { tempFolder } from '../support/files.js'
import { damaged, holds, jsonPieces } from './request-support.js'

/** `sample` with values swapped for others, or its text damaged. */
function variantsOf(sample) {
  const other = fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.constant({ toString: 1 }))
  const vary = (value) => {
    let kept = fc.constant(value)
    if (Array.isArray(value)) kept = fc.tuple(...value.map(vary))
    else if (typeof value === 'object') {
      kept = fc.record(Object.fromEntries(Object.entries(value).map(([k, v]) => [k, vary(v)])))
    }
    return fc.oneof({ arbitrary: kept, weight: 6 }, other)
  }
  const text = vary(sample).map((value) => JSON.stringify(value, null, 1))
  return fc.oneof(text, damaged(text, jsonPieces))
}

function labels(context) {
  const { names } = readLabels(context, 2)
  return names.length === 2 && names.every((name) => typeof name === 'string')
}

function transform(context) {
  const { resize, mean = [] } = readProcessorFiles(context)
  return (!resize || resize.height >= 0) && mean.every(Number.isFinite)
}

function pooling({ modelDir }) {
  return readSentenceModel(modelDir).pooling?.length !== 0
}

const cases = [
  ['index_to_name.json', { 0: 'cat', 1: ['n02', 'dog'] }, labels],
  ['index_to_name.json', { object_type_names: ['cat', 'dog'] }, labels],
  ['config.json', { id2label: { 0: 'cat', 1: 'dog' } }, labels],
  [
    'config.json',
    { pretrained_cfg: { input_size: [3, 8, 8], interpolation: 'box', mean: [1] } },
    transform,
  ],
  [
    'preprocessor_config.json',
    {
      image_processor_type: 'BitImageProcessor',
      size: { shortest_edge: 8 },
      resample: 2,
      do_resize: true,
      image_mean: [1],
    },
    transform,
  ],
  ['modules.json', [{ type: 'models.Pooling', path: '1_Pooling' }], pooling],
  ['1_Pooling/config.json', { pooling_mode: ['cls'], pooling_mode_max_tokens: true }, pooling],
]

for (const [name, sample, readsSoundly] of cases) {
  t.test(`${name} like ${JSON.stringify(sample)} is read, or named in the error`, (t) => {
    const modelDir = tempFolder(t, { [name]: sample })
    return holds(t, 80, variantsOf(sample), (content) => {
      writeFileSync(join(modelDir, name), content)
      let isSound
      try {
        isSound = readsSoundly({ modelDir, logger: { warn() {} } })
      } catch (error) {
        match(error.constructor.name, /^(Field)?Error$/, error)
        match(error.message, new RegExp(name))
        return
      }
      ok(isSound)
    })
  })
}
