import t from 'tap'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { elementsAsScores, withMetadata } from './support/image-models.js'
import { labelsOf } from './support/serve-models.js'

const onnx = elementsAsScores([3, 1, 1])
const withLabels = (content) => ({ onnx, files: { 'index_to_name.json': content } })
/** Ranks the classes 2, 0, 1. */
const scores = [[[2]], [[1]], [[3]]]

t.test('labels are read in every form', async (t) => {
  const list = ['cat', 'dog', 'émeu']
  const byIndex = { ...list }
  const windowsText = `\ufeff${JSON.stringify(byIndex, null, 2).replaceAll('\n', '\r\n')}`
  const models = {
    by_index: withLabels(byIndex),
    with_ids: withLabels({ ...list.map((label, index) => [`n${index}`, label]) }),
    object_type_names: withLabels({ object_type_names: list }),
    list: withLabels(list),
    bom_and_crlf: withLabels(windowsText),
    utf16: withLabels(Buffer.from(windowsText, 'utf16le')),
    utf16_big_endian: withLabels(Buffer.from(windowsText, 'utf16le').swap16()),
    metadata: { onnx: withMetadata(onnx, { names: "{0: 'cat', 1: 'dog', 2: 'émeu'}" }) },
    id2label: { onnx, files: { 'config.json': { id2label: byIndex } } },
    both: {
      onnx,
      files: { 'index_to_name.json': list, 'config.json': { id2label: ['a', 'b', 'c'] } },
    },
    timm: {
      onnx,
      files: { 'config.json': { pretrained_cfg: { label_names: list, input_size: [3, 1, 1] } } },
    },
  }
  const host = hostModels(t, 'image_classifier', models)
  for (const name of Object.keys(models)) {
    t.strictSame(labelsOf(await host.predict(name, scores)), ['émeu', 'cat', 'dog'], name)
  }
})

t.test('odd labels keep their place in the response', async (t) => {
  const host = hostModels(t, 'image_classifier', {
    numbers: withLabels([10, '5', '20']),
    python: {
      onnx: withMetadata(onnx, {
        names: String.raw`{0: "jack-o'-lantern", 1: '1: a\\b', 2: 'a\xa0"\''}`,
      }),
    },
    twins: withLabels(['crane', '__proto__', 'crane']),
  })
  t.strictSame(labelsOf(await host.predict('numbers', scores)), ['20', '10', '5'])
  t.strictSame(labelsOf(await host.predict('python', scores)), [
    'a\u00a0"\'',
    "jack-o'-lantern",
    '1: a\\b',
  ])
  t.strictSame(labelsOf(await host.predict('twins', scores)), ['crane', 'crane (0)', '__proto__'])
})

t.test('a broken label file is named', (t) =>
  checkLoadErrors(t, 'image_classifier', [
    [withLabels('{\n"0": "cat",\n}'), /index_to_name\.json is not valid JSON: .* line 3/],
    [withLabels(Buffer.from('["émeu"]', 'latin1')), /index_to_name\.json .* Save it as UTF-8/],
    [withLabels({ 1: 'cat', 2: 'dog', 3: 'emu' }), /index_to_name\.json has no label for class 0/],
    [withLabels(['background', 'cat', 'dog', 'emu']), /has 4 labels, but the model has 3 classes/],
    [withLabels(['cat', 'dog']), /no label for class 2: it has 2 labels, but the model has 3/],
    [{ onnx, files: { 'config.json': { id2label: [...'abcd'] } } }, /id2label .* has 4 labels/],
    [withLabels('{"0": "a", "1": "b", "1": "c", "2": "d"}'), /has the key "1" twice/],
    [withLabels({ cat: 0, dog: 1, emu: 2 }), /must map class indices .* the key "cat"/],
    [{ onnx: withMetadata(onnx, { names: 'cat, dog, emu' }) }, /names in the ONNX .* must map/],
    [withLabels(['cat', {}, 'emu']), /index_to_name\.json: the label of class 1 must be a string/],
  ]),
)
