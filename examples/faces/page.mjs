import { load } from "./face.mjs";
import { findFaces } from "./faces.mjs";

const [picker, status, canvas, list] = ["input", "[role=status]", "canvas", "ol"].map((s) => document.querySelector(s));
const pen = canvas.getContext("2d", { willReadFrequently: true });

async function show(model, file) {
  const bitmap = await createImageBitmap(file);
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height, hidden: false });
  pen.drawImage(bitmap, 0, 0);
  const picture = pen.getImageData(0, 0, canvas.width, canvas.height);
  const start = performance.now();
  const faces = findFaces(model, picture);
  const time = (performance.now() - start).toFixed(1);
  Object.assign(pen, { strokeStyle: "lime", lineWidth: Math.max(canvas.width / 200, 2) });
  for (const { x, y, width, height, chance } of faces) {
    pen.strokeRect(x, y, width, height);
    const text = `x=${Math.round(x + width / 2)}, y=${Math.round(y + height / 2)}, ${Math.round(100 * chance)}% sure`;
    list.append(Object.assign(document.createElement("li"), { textContent: text }));
  }
  status.textContent = `Faces: ${faces.length}. Time: ${time} ms. Threads: ${model.threads}.`;
}

try {
  const model = await load();
  picker.onchange = async () => {
    if (!picker.files.length) return;
    list.replaceChildren();
    canvas.hidden = true;
    await show(model, picker.files[0]).catch((error) => (status.textContent = `Cannot use that file: ${error.message}`));
  };
  picker.disabled = false;
  status.textContent = "Pick a picture.";
} catch (error) {
  status.textContent = error.message;
}
