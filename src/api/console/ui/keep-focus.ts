/**
 * A poll can move or remove the element that has the focus, which would send a keyboard back to the
 * top of the page. This gives it back, or else to the nearest part around it that takes focus.
 */
export function keepFocus(root: HTMLElement): void {
  let trail: HTMLElement[] = []
  root.addEventListener('focusin', (event) => {
    trail = event.composedPath().filter((it) => it instanceof HTMLElement)
  })
  document.addEventListener('pointerdown', () => {
    trail = []
  })
  new MutationObserver(() => {
    if (document.activeElement !== document.body || !document.hasFocus()) return
    const takesFocus = (element: HTMLElement, depth: number): boolean =>
      element.isConnected && (depth === 0 || element.hasAttribute('tabindex'))
    trail.find(takesFocus)?.focus({ preventScroll: true })
  }).observe(root, { childList: true, subtree: true })
}
