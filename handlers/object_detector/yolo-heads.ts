// From the output of a YOLO head to boxes, in the pixels of the model's input.

import { isAbove } from './detector.js'

/**
 * - `yolov8`, as in later versions: a column for each box, with its centre, size and class scores.
 * - `yolov5`: a row for each box, with its centre, size, objectness and class scores.
 * - `end-to-end`, or with NMS in the graph: a row for each object, with its corners, score and class.
 */
export type Head = 'yolov8' | 'yolov5' | 'end-to-end'

interface Candidate {
  readonly index: number
  readonly score: number
  readonly left: number
  readonly top: number
  readonly right: number
  readonly bottom: number
}

/** Bounds the work of `suppress`, as in Ultralytics. */
const maxCandidates = 30_000

/** The boxes whose best class scores over the threshold, best first. */
export function candidatesIn(
  values: ArrayLike<number>,
  [, rows = 0, columns = 0]: readonly number[],
  { head, classes, threshold }: { head: Head; classes: number; threshold: number },
): Candidate[] {
  const [boxes, boxStep, fieldStep] = head === 'yolov8' ? [columns, 1, columns] : [rows, columns, 1]
  const read = (box: number, field: number) => values[box * boxStep + field * fieldStep] as number
  const firstClass = head === 'yolov5' ? 5 : 4

  function bestClass(box: number) {
    if (head === 'end-to-end') return { index: read(box, 5), score: read(box, 4) }
    let [index, score] = [0, read(box, firstClass)]
    for (let other = 1; other < classes; other++) {
      const value = read(box, firstClass + other)
      if (value > score) [index, score] = [other, value]
    }
    return { index, score: head === 'yolov5' ? Math.fround(score * read(box, 4)) : score }
  }

  function corners(box: number) {
    const [x, y, third, fourth] = [read(box, 0), read(box, 1), read(box, 2), read(box, 3)]
    return head === 'end-to-end'
      ? { left: x, top: y, right: third, bottom: fourth }
      : { left: x - third / 2, top: y - fourth / 2, right: x + third / 2, bottom: y + fourth / 2 }
  }

  const found: Candidate[] = []
  for (let box = 0; box < boxes; box++) {
    const { index, score } = bestClass(box)
    if (isAbove(score, threshold)) found.push({ index, score, ...corners(box) })
  }
  return found.sort((one, other) => other.score - one.score).slice(0, maxCandidates)
}

/** Non-maximum suppression within each class. The candidates come best first. */
export function suppress(
  candidates: readonly Candidate[],
  iouThreshold: number,
  limit: number,
): Candidate[] {
  const kept: Candidate[] = []
  for (const box of candidates) {
    if (kept.length === limit) break
    const hides = (better: Candidate) =>
      better.index === box.index && iou(better, box) > iouThreshold
    if (!kept.some(hides)) kept.push(box)
  }
  return kept
}

function iou(one: Candidate, other: Candidate): number {
  const width = Math.min(one.right, other.right) - Math.max(one.left, other.left)
  const height = Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top)
  const shared = Math.max(0, width) * Math.max(0, height)
  return shared / (areaOf(one) + areaOf(other) - shared)
}

function areaOf({ left, top, right, bottom }: Candidate): number {
  return (right - left) * (bottom - top)
}
