import type { HandlerRequest, TensorInput, TensorResult } from 'ortserve'
import sharp from 'sharp'

interface Box {
  readonly left: number
  readonly top: number
  readonly width: number
  readonly height: number
}

interface Page {
  readonly grey: Buffer
  readonly width: number
  readonly height: number
}

/** The networks see each digit as 8 x 8 block averages, from -1 (ink) to 1 (paper). */
const side = 8
const inkBelow = 160
const mostDigits = 64

/** Gives the networks their input, `image`, with one row for each digit. */
export async function find_digits({
  bytes,
}: HandlerRequest): Promise<{ boxes: Box[]; image: TensorInput }> {
  const page = await readPage(bytes)
  const boxes = findBoxes(page)
  if (boxes.length > mostDigits) throw badRequest(`The image has more than ${mostDigits} digits.`)
  const data = boxes.flatMap((box) => shrink(page, box))
  return { boxes, image: { type: 'float32', data, dims: [boxes.length, 1, side, side] } }
}

/** On a blank page both networks are skipped, and are missing from `fields`. */
export function vote({ fields }: HandlerRequest): object {
  const { boxes } = fields.find_digits as { boxes: Box[] }
  const opinions = [fields.wide, fields.deep].filter(Boolean) as TensorResult[]
  const digits = boxes.map((box, row) => {
    const votes = opinions.map(({ outputs }) => softmax((outputs.logits as number[][])[row] ?? []))
    const mean = (digit: number): number =>
      votes.reduce((sum, each) => sum + (each[digit] ?? 0), 0) / votes.length
    const means = Array.from({ length: 10 }, (_, digit) => mean(digit))
    const probability = Math.max(...means)
    return { digit: means.indexOf(probability), probability, box }
  })
  return { number: digits.map(({ digit }) => digit).join(''), digits }
}

async function readPage(bytes: Buffer): Promise<Page> {
  try {
    const { data, info } = await sharp(bytes)
      .rotate()
      .resize(1024, 256, { fit: 'inside', withoutEnlargement: true })
      .flatten({ background: 'white' })
      .greyscale()
      .raw()
      .toBuffer({ resolveWithObject: true })
    return { grey: data, width: info.width, height: info.height }
  } catch {
    throw badRequest('The body must be an image of dark digits on white, such as a PNG or a JPEG.')
  }
}

/** A digit is a stretch of columns that have ink. */
function findBoxes({ grey, width, height }: Page): Box[] {
  const boxes: Box[] = []
  let [left, top, bottom] = [0, height, 0]
  for (let x = 0; x <= width; x++) {
    let hasInk = false
    for (let y = 0; x < width && y < height; y++) {
      if ((grey[y * width + x] ?? 255) >= inkBelow) continue
      hasInk = true
      top = Math.min(top, y)
      bottom = Math.max(bottom, y + 1)
    }
    if (hasInk) continue
    if (bottom > top) boxes.push({ left, top, width: x - left, height: bottom - top })
    ;[left, top, bottom] = [x + 1, height, 0]
  }
  return boxes
}

/** Centres the box in a square, and averages each of the square's blocks. */
function shrink({ grey, width }: Page, box: Box): number[] {
  const size = Math.max(box.width, box.height)
  const ink = new Array<number>(side * side).fill(0)
  const blockOf = (at: number, length: number): number =>
    Math.floor(((at + (size - length) / 2) * side) / size)
  for (let y = 0; y < box.height; y++) {
    for (let x = 0; x < box.width; x++) {
      const block = blockOf(y, box.height) * side + blockOf(x, box.width)
      ink[block] = (ink[block] ?? 0) + 1 - (grey[(box.top + y) * width + box.left + x] ?? 255) / 255
    }
  }
  return ink.map((sum) => 1 - 2 * Math.min(1, sum / (size / side) ** 2))
}

function softmax(logits: readonly number[]): number[] {
  const weights = logits.map((logit) => Math.exp(logit - Math.max(...logits)))
  const total = weights.reduce((sum, weight) => sum + weight, 0)
  return weights.map((weight) => weight / total)
}

function badRequest(message: string): Error {
  return Object.assign(new Error(message), { statusCode: 400 })
}
