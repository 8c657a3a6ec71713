import { useEffect, useMemo } from 'preact/hooks'
import { formatBytes, formatNumber } from '../format.js'
import { indentJson } from './indent-json.js'

/** SVG is left out, since it is a document and can hold a script. */
const pictureTypes = /^image\/(png|jpeg|gif|webp)\b/
const mostShownChars = 100_000

export interface Answer {
  readonly blob: Blob
  /** Undefined unless it is UTF-8. */
  readonly text: string | undefined
}

export async function readAnswer(response: Response): Promise<Answer> {
  const blob = await response.blob()
  try {
    return {
      blob,
      text: new TextDecoder('utf-8', { fatal: true }).decode(await blob.arrayBuffer()),
    }
  } catch {
    return { blob, text: undefined }
  }
}

export function Picture({ blob, label }: { blob: Blob; label: string }) {
  const url = useMemo(() => pictureTypes.test(blob.type) && URL.createObjectURL(blob), [blob])
  useEffect(() => (url ? () => URL.revokeObjectURL(url) : undefined), [url])
  return url ? <img class="picture" src={url} alt={label} /> : null
}

export function AnswerView({ answer: { blob, text } }: { answer: Answer }) {
  if (pictureTypes.test(blob.type)) return <Picture blob={blob} label="The answer" />
  if (text === '') return <p class="muted">The answer is empty.</p>
  if (text === undefined)
    return <p class="muted">The answer is {formatBytes(blob.size)} that are not text.</p>
  const shown = text.slice(0, mostShownChars)
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it */}
      <section class="answer" aria-label="Answer" tabIndex={0}>
        <pre>{/[/+]json\b/.test(blob.type) ? indentJson(shown) : shown}</pre>
      </section>
      {text.length > mostShownChars && (
        <p class="muted">These are its first {formatNumber(mostShownChars)} characters.</p>
      )}
    </>
  )
}
