import type { RefObject } from 'preact'
import { useLayoutEffect, useRef, useState } from 'preact/hooks'

/** The width is 0 until the element is on the page. */
export function useWidth(): [box: RefObject<HTMLDivElement | null>, width: number] {
  const box = useRef<HTMLDivElement>(null)
  const [width, setWidth] = useState(0)
  useLayoutEffect(() => {
    const measure = (): void => setWidth(box.current?.clientWidth ?? 0)
    // Drawing within the observer's own turn would resize what it observes.
    const observer = new ResizeObserver(() => requestAnimationFrame(measure))
    if (box.current) observer.observe(box.current)
    measure()
    return () => observer.disconnect()
  }, [])
  return [box, width]
}
