//===- Notes.h - What passes tell the user through explain ------*- C++ -*-===//

#ifndef SHARDC_DIALECT_NN_IR_NOTES_H
#define SHARDC_DIALECT_NN_IR_NOTES_H

#include "shardc/Dialect/NN/IR/Signature.h"

namespace shardc::nn {

/// Has `explain` say `text` of the line that `op` comes from, once.
inline void addNote(Operation *op, const Twine &text) {
  auto function = op->getParentOfType<func::FuncOp>();
  Builder builder(op);
  Attribute note = NameLoc::get(builder.getStringAttr(text), op->getLoc());
  SmallVector<Attribute> notes;
  if (auto earlier = function->getAttrOfType<ArrayAttr>(kNotesAttrName))
    llvm::append_range(notes, earlier);
  if (llvm::is_contained(notes, note))
    return;
  notes.push_back(note);
  function->setAttr(kNotesAttrName, builder.getArrayAttr(notes));
}

} // namespace shardc::nn

#endif // SHARDC_DIALECT_NN_IR_NOTES_H
