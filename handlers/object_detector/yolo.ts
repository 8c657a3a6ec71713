// YOLO models as Ultralytics exports them, with the results of its own predictor.

import type { HandlerContext, Session } from '../../src/base/core/handler.js'
import type { Tensors } from '../../src/base/core/tensor.js'
import { count } from '../../src/base/core/values.js'
import { readLabelMap, readLabels } from '../shared/classification/labels.js'
import { type Axes, type Axis, positionInImage, type Resize } from '../shared/image/geometry.js'
import {
  type ImageInput,
  imageInputOf,
  type ModelKind,
  runSample,
} from '../shared/image/model-input.js'
import { exportedSize } from '../shared/image/processor-files.js'
import { imageReader } from '../shared/image/reader.js'
import { planTransform } from '../shared/image/transform.js'
import { chooseOutput, floatValues, requireSession } from '../shared/loading.js'
import {
  type Detection,
  type Detector,
  outputKeys,
  refuseSettings,
  type Settings,
} from './detector.js'
import { candidatesIn, type Head, suppress } from './yolo-heads.js'

const kind: ModelKind = {
  handler: 'object_detector',
  advice: 'Export it with yolo export format=onnx, or use a handler of your own.',
  threeAxisLayout: 'CHW',
}

/** Their boxes are read as a detector's. The masks or keypoints that follow them are left out. */
const tasksWithMore = ['segment', 'pose']

/** The defaults of YOLOv5's detect.py, and of the ultralytics package. */
const yolov5Limits = { iouThreshold: 0.45, maxDetections: 1000 }
const ultralyticsLimits = { iouThreshold: 0.7, maxDetections: 300 }

export function isYolo({ metadata, outputNames }: Session): boolean {
  const { author, names, stride, task } = metadata
  if (author === 'Ultralytics' || outputNames.includes('output0')) return true
  return names !== undefined && (stride ?? task) !== undefined
}

export async function loadYolo(context: HandlerContext, settings: Settings): Promise<Detector> {
  const session = requireSession(context)
  const { metadata } = session
  requireUprightBoxes(metadata)
  const fixedKeys = ['crop', 'interpolation', 'resizeBackend'] as const
  refuseSettings(settings, [...outputKeys, ...fixedKeys], 'a YOLO model')
  const input = imageInputOf(session, settings.layout, kind)
  const resize = letterboxFor(input, metadata, settings)
  const transform = planTransform(
    context,
    input,
    { ...settings, resize, crop: false },
    { mean: [0], std: [1] },
  )
  const reader = imageReader(input, transform, settings)

  const classes = readLabelMap(context).names.size
  if (classes === 0) {
    throw new Error(
      "A YOLO model's output can only be read with the names of its classes, and the ONNX file's metadata has none. Add them in index_to_name.json.",
    )
  }
  const labels = readLabels(context, classes)
  const output = chooseOutput(session, undefined, ['output0'])
  const sample = await runSample(session, reader.samples[0], kind)
  const head = findHead(sample[output]?.dims ?? [], classes, metadata)
  const isFinal = head === 'end-to-end'
  if (isFinal) refuseSettings(settings, ['iouThreshold'], 'a model that gives final boxes')
  const { iouThreshold, maxDetections } = {
    ...(head === 'yolov5' ? yolov5Limits : ultralyticsLimits),
    ...settings,
  }

  function detect(results: Tensors, { horizontal, vertical }: Axes, threshold: number) {
    const tensor = results[output]
    const found = candidatesIn(floatValues(tensor), tensor?.dims ?? [], {
      head,
      classes,
      threshold,
    })
    const kept = isFinal
      ? found.slice(0, maxDetections)
      : suppress(found, iouThreshold, maxDetections)
    return kept.map(({ index, score, left, top, right, bottom }): Detection => {
      const box = {
        xmin: pixelAt(left, horizontal),
        ymin: pixelAt(top, vertical),
        xmax: pixelAt(right, horizontal),
        ymax: pixelAt(bottom, vertical),
      }
      return { label: labels.names[index] ?? String(index), score, box }
    })
  }

  return {
    input,
    reader,
    outputs: [output],
    threshold: 0.25,
    settings: { head, ...(!isFinal && { iouThreshold }), maxDetections, labels: labels.source },
    detect,
  }
}

function requireUprightBoxes({ task = 'detect', head, description }: Session['metadata']): void {
  if (task !== 'detect' && !tasksWithMore.includes(task)) {
    const other = task === 'classify' ? 'image_classifier' : 'a handler of your own'
    throw new Error(
      `${kind.handler} gives upright boxes, but this Ultralytics model's task is ${task}. Use ${other}.`,
    )
  }
  // Its output can have the shape of an end-to-end head's, with another meaning.
  if (/rt-?detr/i.test(head ?? description ?? '')) {
    throw new Error(
      `${kind.handler} cannot read the outputs of Ultralytics' RT-DETR. Use that of transformers, or a handler of your own.`,
    )
  }
}

/** A model that takes any size is padded only up to a multiple of its stride. */
function letterboxFor(
  { size }: ImageInput,
  metadata: Session['metadata'],
  { resize }: Settings,
): Resize {
  if (resize === false)
    throw new Error('The handler setting "resize" must be a size for a YOLO model, not false.')
  const { height, width } = resize ?? size ?? exportedSize(metadata, 640)
  if (size) return { height, width, fit: 'letterbox' }
  const multiple = count.parse(metadata.stride) ?? 32
  const fill = (side: number) => Math.ceil(side / multiple) * multiple
  return { height: fill(height), width: fill(width), fit: 'letterbox', multiple }
}

function findHead(dims: readonly number[], classes: number, metadata: Session['metadata']): Head {
  const [, rows = 0, columns = 0] = dims.length === 3 ? dims : []
  const hasMore = tasksWithMore.includes(metadata.task ?? '')
  const holds = (length: number, needed: number) => (hasMore ? length > needed : length === needed)
  if (metadata.end2end === 'True' || metadata.args?.includes("'nms': True")) {
    if (holds(columns, 6)) return 'end-to-end'
  } else {
    if (holds(rows, 4 + classes)) return 'yolov8'
    // With one class, YOLOv5 has six columns too. Only the ultralytics package names an author.
    if (columns === 6 && (classes > 1 || metadata.author !== undefined)) return 'end-to-end'
    if (columns === 5 + classes && (classes > 1 || metadata.stride !== undefined)) return 'yolov5'
  }
  throw new Error(
    `The output has shape [${dims.join(', ')}], which does not show which YOLO head it is. With ${classes} class(es), expected [1, ${4 + classes}, boxes], [1, boxes, ${5 + classes}] or [1, boxes, 6], and the metadata of the export. ${kind.advice}`,
  )
}

function pixelAt(position: number, axis: Axis): number {
  return Math.round(Math.min(Math.max(positionInImage(position, axis), 0), axis.source))
}
