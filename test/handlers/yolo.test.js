import t from 'tap'
import { axesOf } from '../../dist/handlers/shared/image/geometry.js'
import { letterbox } from '../../dist/handlers/shared/image/letterbox.js'
import { floats } from '../../dist/src/artifacts/onnx/encode.js'
import { oneWorker, serve } from '../support/cli.js'
import { checkLoadErrors, hostModels } from './support/host-models.js'
import { givingAlways, solid, withMetadata } from './support/image-models.js'

const names = "{0: 'cat', 1: 'dog'}"
const ultralytics = {
  author: 'Ultralytics',
  task: 'detect',
  stride: '32',
  imgsz: '[64, 64]',
  names,
}

/** In the model's 64 x 64 pixels: centre, size, and the scores of the two classes. */
const anchors = [
  [16, 28, 16, 8, 0.75, 0.125],
  [17, 28, 16, 8, 0.625, 0], // It overlaps the first by 15/17.
  [16, 28, 16, 8, 0, 0.5], // So does this one, but with another class.
  [60, 44, 16, 16, 0, 0.875], // It reaches past the image.
  [40, 30, 4, 4, 0.25, 0], // It is not above the threshold.
]
const finalRows = [
  [52, 36, 68, 52, 0.875, 1],
  [8, 24, 24, 32, 0.75, 0],
  [8, 24, 24, 32, 0.5, 1],
  [0, 0, 0, 0, 0, 0],
]
const transposed = (rows) => rows[0].map((_, field) => rows.map((row) => row[field]))
const withMore = (rows) => rows.map((row) => [...row, 9, 9, 9])
const withObjectness = anchors.map((row) => [
  ...row.slice(0, 4),
  0.5,
  ...row.slice(4).map((score) => 2 * score),
])

function yolo(rows, metadata = ultralytics, { size = [64, 64], ...rest } = {}) {
  const output0 = floats([1, rows.length, rows[0].length], rows.flat())
  const onnx = givingAlways({ output0 }, [['images', 'float32', [1, 3, ...size]]])
  return { onnx: withMetadata(onnx, metadata), ...rest }
}

/** A quarter of its size in the model, below 16 rows of padding. */
const image = await solid([0, 0, 0], 256, 128)
const box = { xmin: 32, ymin: 32, xmax: 96, ymax: 64 }
const objects = [
  { label: 'dog', score: 0.875, box: { xmin: 208, ymin: 80, xmax: 256, ymax: 128 } },
  { label: 'cat', score: 0.75, box },
  { label: 'dog', score: 0.5, box },
]
const raw = transposed(anchors)

t.test("each head gives the same objects, in the image's own pixels", async (t) => {
  const nms = { ...ultralytics, args: "{'batch': 1, 'nms': True}" }
  const models = {
    yolov8: yolo(raw),
    yolov5: yolo(withObjectness, { stride: '32', names }),
    end_to_end: yolo(finalRows, { ...ultralytics, end2end: 'True' }),
    yolov10: yolo(finalRows),
    nms: yolo(finalRows, nms),
    pose: yolo(transposed(withMore(anchors)), { ...ultralytics, task: 'pose' }),
    segment_with_nms: yolo(withMore(finalRows), { ...nms, task: 'segment' }),
    no_metadata: yolo(raw, {}, { files: { 'index_to_name.json': ['cat', 'dog'] } }),
  }
  const host = hostModels(t, 'object_detector', models)
  for (const name of Object.keys(models))
    t.strictSame((await host.predict(name, image)).body, objects, name)
})

t.test('with one class, the metadata tells YOLOv5 from an end-to-end head', async (t) => {
  const one = { stride: '32', names: "['cat']" }
  const host = hostModels(t, 'object_detector', {
    yolov5: yolo([[16, 28, 16, 8, 1, 0.75]], one),
    yolov10: yolo([finalRows[1]], { ...ultralytics, ...one }),
  })
  for (const name of ['yolov5', 'yolov10'])
    t.strictSame((await host.predict(name, image)).body, [objects[1]], name)
})

t.test('the settings apply, and a free size is padded only to the stride', async (t) => {
  const size = ['H', 'W']
  const host = hostModels(t, 'object_detector', {
    lenient: yolo(raw, ultralytics, { yaml: 'handler: {iouThreshold: 0.9, threshold: 0.6}' }),
    few: yolo(raw, ultralytics, { yaml: 'handler: {maxDetections: 2}' }),
    free: yolo(raw, ultralytics, { size }),
    larger: yolo(raw, ultralytics, { size, yaml: 'handler: {resize: 128}' }),
  })
  const found = async (name) => (await host.predict(name, image)).body
  const scores = (await found('lenient')).map(({ score }) => score)
  t.strictSame(scores, [0.875, 0.75, 0.625])
  t.strictSame(await found('few'), objects.slice(0, 2))
  t.strictSame((await found('free'))[1].box, { xmin: 32, ymin: 96, xmax: 96, ymax: 128 })
  t.strictSame((await found('larger'))[1].box, { xmin: 16, ymin: 48, xmax: 48, ymax: 64 })
})

t.test("the letterbox has the pixels of OpenCV's resize, between grey bars", async (t) => {
  const data = Uint8Array.from({ length: 21 }, (_, index) => (index * index * 7) % 256)
  const grey = { width: 7, height: 3, channels: 1, data }
  const boxed = (width, height) => {
    const axes = axesOf(grey, { resize: { width, height, fit: 'letterbox' }, crop: false })
    return [...letterbox(grey, axes.horizontal, axes.vertical).data]
  }
  const bar = (length) => Array(length).fill(114)
  // From cv2.resize, to 5 x 2 and to 9 x 4.
  t.strictSame(boxed(5, 5), [
    ...bar(5),
    ...[28, 42, 94, 139, 221, 88, 39, 220, 202, 221],
    ...bar(10),
  ])
  t.strictSame(boxed(9, 5), [
    ...[
      0, 5, 16, 36, 63, 101, 147, 201, 252, 54, 100, 88, 66, 141, 102, 160, 208, 194, 89, 119, 90,
      72, 204, 148, 188, 219, 189, 92, 57, 21, 51, 231, 222, 221, 229, 240,
    ],
    ...bar(9),
  ])
})

t.test('a bare export is served with --handler, and by tensor without it', async (t) => {
  const files = { 'yolo.onnx': yolo(raw).onnx }
  const [detector, plain] = await Promise.all(
    [['--handler', 'object_detector'], []].map((flags) =>
      serve(t, ['yolo.onnx', ...flags, ...oneWorker], { files }),
    ),
  )
  t.strictSame((await detector.predict('yolo', image)).body, objects)
  const zeros = [Array(3).fill(Array(64).fill(Array(64).fill(0)))]
  t.strictSame((await plain.predict('yolo', { inputs: zeros })).body.outputs.output0, [raw])
})

t.test('an export whose boxes would be wrong fails the load', (t) =>
  checkLoadErrors(t, 'object_detector', [
    [yolo(raw, { ...ultralytics, task: 'obb' }), /task is obb/],
    [yolo(raw, { ...ultralytics, task: 'classify' }), /task is classify. Use image_classifier/],
    [yolo(finalRows, { ...ultralytics, head: 'RTDETRDecoder' }), /RT-DETR/],
    [yolo(transposed(withMore(anchors))), /shape \[1, 9, 5\].*expected \[1, 6, boxes\]/],
    [yolo(raw, {}), /names of its classes.*index_to_name.json/],
    [yolo(finalRows, {}, { files: { 'index_to_name.json': ['cat'] } }), /which YOLO head/],
    [yolo(raw, ultralytics, { yaml: 'handler: {crop: 32}' }), /"crop" does not apply/],
    [yolo(raw, ultralytics, { yaml: 'handler: {resize: 32}' }), /takes images of \[64, 64\]/],
    [yolo(finalRows, ultralytics, { yaml: 'handler: {iouThreshold: 0.5}' }), /does not apply/],
  ]),
)
